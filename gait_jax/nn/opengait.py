"""The tensor naming that OpenGait's checkpoints share."""

from collections.abc import Mapping

from gait_jax.nn.foreign import CheckpointLayout, ForeignTensor, VariablePath

_TENSOR_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean"}
_TENSOR_NAMES |= {"var": "running_var", "bias": "bias"}


def create_opengait_layout(
    names: Mapping[str, str | ForeignTensor], head: str, ignored: tuple[str, ...] = ()
) -> CheckpointLayout:
    """Returns the layout of the network called "network". Other networks are not imported.

    Args:
        names: A layer's path, joined by "/" -> OpenGait's layer. Or a variable's -> its tensor.
        head: OpenGait's name for the per-part linear maps, which are the layer "head".
        ignored: Glob patterns of the classifier's tensors.
    """
    names = {**names, "head/kernel": ForeignTensor(f"{head}.fc_bin", lambda tensor: tensor)}

    def locate_tensor(path: VariablePath) -> ForeignTensor | None:
        network, _, *modules, leaf = (name for name in path if name != "BatchNorm_0")
        if network != "network":
            return None
        if isinstance(tensor := names.get("/".join([*modules, leaf])), ForeignTensor):
            return tensor
        return ForeignTensor(f"{names['/'.join(modules)]}.{_TENSOR_NAMES[leaf]}")

    return CheckpointLayout(locate_tensor, ignored)
