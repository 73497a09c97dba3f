"""What to give a Launcher."""

from inferforge.launch.base import Spec


def shell(line, folder, **more):
    return Spec(argv=["sh", "-c", line], cwd=str(folder), **more)
