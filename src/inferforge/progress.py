"""How long work tells whoever is watching. The library itself never prints."""


class Progress:
    """Reports nothing; a front end overrides both methods."""

    def step(self, text: str) -> None:
        """Something happened that is worth a line of its own."""

    def status(self, text: str) -> None:
        """What is going on right now. It may be called many times a second, and replaces the last one."""


class Labelled(Progress):
    """Puts a label in front of each status."""

    def __init__(self, inner: Progress, label: str) -> None:
        self._inner, self._label = inner, label

    def step(self, text: str) -> None:
        self._inner.step(text)

    def status(self, text: str) -> None:
        self._inner.status(f"{self._label}: {text}")
