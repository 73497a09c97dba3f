"""Task Loops on Temporal. It decides only where and when: the records hold all state, and `loop` every rule."""

from importlib.util import find_spec

from inferforge.errors import ForgeError

if not find_spec("temporalio"):
    raise ForgeError(
        "workers need the extra infer-forge[temporal].",
        "In the checkout of Infer-forge: pip install '.[temporal]'. With no server, Tasks run here: iforge run ID",
    )
