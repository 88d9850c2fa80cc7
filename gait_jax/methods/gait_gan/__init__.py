"""The self-attention gait GAN (Zhang and Bao, Journal of Image and Graphics 27(4), 2022)."""

from gait_jax.errors import UserError
from gait_jax.methods.gait_gan.gan import GaitGan
from gait_jax.methods.gait_gan.networks import REDUCTION
from gait_jax.methods.gait_gan.settings import GanSettings as Settings
from gait_jax.methods.method import Embedding, Method, Task
from gait_jax.training.updates import Update


def build(settings: Settings, task: Task) -> Method:
    task.require_views("The gait GAN")
    if any(side % REDUCTION for side in task.size):
        raise UserError(f"data.size={list(task.size)} must be in multiples of {REDUCTION}.")
    gan, interval = GaitGan(settings, task), settings.generator_every
    critic_optimizer = settings.critic_optimizer.build(task.steps)
    generator = ("encoder", "decoder", *(["classifier"] if settings.metric_weight else []))
    generator_optimizer = settings.generator_optimizer.build(task.steps // interval)
    updates = (
        Update(
            "discriminator", ("discriminator",), gan.compute_discriminator_loss, critic_optimizer
        ),
        Update("preserver", ("preserver",), gan.compute_preserver_loss, critic_optimizer),
        Update("generator", generator, gan.compute_generator_loss, generator_optimizer, interval),
    )
    embeddings = {
        "converted": Embedding(gan.encode_images, gan.encode_at_view),
        "encoder": Embedding(gan.encode_images),
        "preserver": Embedding(gan.embed_with_preserver),
    }
    return Method(gan.init_variables, updates, embeddings, gan.translate_views)
