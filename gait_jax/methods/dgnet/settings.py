"""The `method` keys of the DG-Net student. The defaults are the paper's."""

from pydantic import NonNegativeFloat, PositiveInt

from gait_jax.data.augmentation import Probability
from gait_jax.methods import dual_attention
from gait_jax.methods.method import Teacher
from gait_jax.nn.appearance import Backbone
from gait_jax.training.optimizers import Decay, Optimizer


class AttentionTeacher(Teacher):
    method: dual_attention.Settings


class DGNetSettings(dual_attention.FineTuning):
    """The student, its generator and its discriminator.

    Attributes:
        backbone: The appearance encoder. With null, it starts as a copy of the teacher.
        fine_head: Whether there is a second head, for features that an appearance swap preserves.
        dropout: Of the primary and the fine-grained head.
        generate: False leaves only the losses on real images, as a control.
        generate_every: The interval, in steps, of the losses on generated images.
        shrink: Generated images are this many times smaller than `data.size`.
        width: The structure encoder's first width. The other widths are multiples of it.
        blocks: Residual blocks in the structure encoder and in each discriminator.
        warm_up: The fraction of the run before the ramp starts.
        generated_weight: Scales the student's two losses on generated images.
    """

    teacher: AttentionTeacher
    backbone: Backbone | None = Backbone(attention="none", pool="max")
    fine_head: bool = True
    dropout: tuple[Decay, Decay] = (0.5, 0.75)
    erase: Probability = 0.5
    generate: bool = True
    generate_every: PositiveInt = 1
    shrink: PositiveInt = 1
    width: PositiveInt = 16
    blocks: PositiveInt = 4
    warm_up: Probability = 0.3
    generated_weight: NonNegativeFloat = 1.0
    optimizer: Optimizer = Optimizer(kind="sgd", rate=0.02, weight_decay=5e-4, drops=(0.6, 0.9))
    gan_optimizer: Optimizer = Optimizer(
        rate=1e-4, betas=(0, 0.999), weight_decay=5e-4, drops=(0.6, 0.9)
    )

    @property
    def taught_by(self) -> Teacher:
        return self.teacher

    @property
    def encoder(self) -> Backbone:
        return self.backbone or self.teacher.method.backbone

    @property
    def heads(self) -> tuple[str, ...]:
        return ("primary", "fine") if self.fine_head else ("primary",)
