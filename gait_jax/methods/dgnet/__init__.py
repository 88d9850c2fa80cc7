"""The DG-Net student (Zheng et al., CVPR 2019), which also trains on appearance-swapped images."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from gait_jax.errors import UserError
from gait_jax.methods.dgnet.settings import DGNetSettings as Settings
from gait_jax.methods.dgnet.student import Student
from gait_jax.methods.method import Embedding, Method, Task
from gait_jax.nn.layers import unit
from gait_jax.training.optimizers import partition_optimizers
from gait_jax.training.updates import Update, Variables

_HEAD_WEIGHTS = {"primary": 1.0, "fine": 0.5}  # The score is cos₁ + 0.5 cos₂.
_GENERATOR = ("structure", "decoder")


def _init_variables(student: Student, key: Array) -> Variables:
    keys, image = iter(jax.random.split(key, 8)), jnp.zeros((1, *student.task.size, 3))
    (_, heads), teacher = student.teacher.init_with_output(next(keys), image)
    variables: dict[str, Any] = {
        "teacher": teacher,
        "teacher_classifier": student.classifier.init(next(keys), heads["primary"]),
        "network": student.encoder.init(next(keys), image),
    }
    code, heads, _ = student.encode_appearance(variables, image, train=False)
    for head, features in heads.items():
        variables[f"{head}_classifier"] = student.classifier.init(next(keys), features)
    if student.settings.generate:
        gan_input, gan = student.prepare_gan_input(image), student.gan
        structure, variables["structure"] = gan["structure"].init_with_output(next(keys), gan_input)
        variables["decoder"] = gan["decoder"].init(next(keys), code, structure)
        variables["discriminator"] = gan["discriminator"].init(next(keys), gan_input)
    return variables


def _inherit_variables(settings: Settings, teacher: Variables) -> Variables:
    variables = {"teacher": teacher["network"], "teacher_classifier": teacher["classifier"]}
    if settings.backbone is not None:
        return variables | {"network": settings.backbone.load_imagenet_variables()}
    # Both heads start as the teacher's one.
    variables["network"] = {
        collection: modules | {name.replace("primary", "fine"): modules[name] for name in modules}
        for collection, modules in teacher["network"].items()
    }
    return variables | {f"{head}_classifier": teacher["classifier"] for head in settings.heads}


def _build_updates(student: Student) -> list[Update]:
    s, steps = student.settings, student.task.steps
    optimizer = partition_optimizers(
        {
            "new": s.optimizer,
            "trunk": s.optimizer.scale_learning_rate(s.trunk_rate),
            "gan": s.gan_optimizer,
        },
        lambda path: "gan" if path[0] in _GENERATOR else s.encoder.get_parameter_group(path[1:]),
        steps,
    )
    classifiers = (f"{head}_classifier" for head in s.heads)
    trained_networks = ("network", *classifiers, *_GENERATOR * s.generate)
    all_steps = frozenset(range(1, steps + 1))
    gan_steps = frozenset(step for step in all_steps if s.generate and step % s.generate_every == 0)
    ramped = frozenset(step for step in gan_steps if step > s.warm_up * steps)

    def build_update(during: frozenset[int], generates: bool, ramped: bool) -> Update:
        loss = partial(student.compute_loss, generates=generates, ramped=ramped)
        return Update("student", trained_networks, loss, optimizer, during=during)

    updates = [build_update(all_steps - gan_steps, generates=False, ramped=False)]
    if s.generate:
        loss, interval = student.compute_discriminator_loss, s.generate_every
        critic_optimizer = s.gan_optimizer.build(steps // interval)
        updates += [
            Update("discriminator", ("discriminator",), loss, critic_optimizer, interval),
            build_update(gan_steps - ramped, generates=True, ramped=False),
            build_update(ramped, generates=True, ramped=True),
        ]
    return updates


def build(settings: Settings, task: Task) -> Method:
    if any(side % (4 * settings.shrink) for side in task.size):
        raise UserError(f"data.size={list(task.size)} must be divisible by {4 * settings.shrink}.")
    student = Student(settings, task)

    def embed_images(variables: Variables, images: Array) -> Array:
        heads = student.encoder.embed_images(variables["network"], images)
        weighted = [_HEAD_WEIGHTS[head] ** 0.5 * heads[head] for head in settings.heads]
        return unit(jnp.hstack(weighted))

    return Method(
        partial(_init_variables, student),
        _build_updates(student),
        {"features": Embedding(embed_images)},
        inherit=partial(_inherit_variables, settings),
        swap=student.swap_appearance if settings.generate else None,
        attention={
            "teacher": lambda v, x: student.teacher.compute_attention_map(v["teacher"], x),
            "student": lambda v, x: student.encoder.compute_attention_map(v["network"], x),
        },
    )
