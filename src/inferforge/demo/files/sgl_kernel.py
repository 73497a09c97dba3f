"""Lets SGLang start on a CPU without its compiled kernels, which are not published.

SGLang imports a few `*_cpu` kernels that a plain dense model never calls. Calling one is an error.
"""

from collections.abc import Callable


def __getattr__(name: str) -> Callable[..., None]:
    def kernel(*args: object, **kwargs: object) -> None:
        raise NotImplementedError(f"the demo's environment has no {name} kernel")

    if name.endswith("_cpu"):
        return kernel
    raise AttributeError(name)
