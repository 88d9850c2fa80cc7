"""The untrained baseline: nearest neighbor search on the GEI's pixels."""

from gait_jax.methods.method import Embedding, Method, MethodSettings, Task

Settings = MethodSettings


def build(settings: Settings, task: Task) -> Method:
    pixels = Embedding(lambda variables, images: images.reshape(len(images), -1))
    return Method(init=lambda key: {}, updates=(), embeddings={"raw_gei": pixels})
