"""From tokens, as they come, to text that will not be taken back."""

from collections.abc import Callable, Sequence

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"  # what the first bytes of a character decode to


class Detokenizer:
    """A token's text depends on its neighbours, so each is decoded along with those before it."""

    def __init__(
        self, decode: Callable[[list[int]], str], context: Sequence[int], is_whole: bool
    ) -> None:
        """A context that is not known to be whole may end within a character."""
        self._decode = decode
        self._window, self._old = [*context], len(context)
        text = decode(self._window)
        self._shown = len(text if is_whole else text.rstrip(_UNFINISHED))  # of the window

    def add(self, token: int) -> str:
        self._window.append(token)
        text = self._decode(self._window)
        new = text.rstrip(_UNFINISHED)[self._shown :]
        self._shown += len(new)
        if new and not text.endswith(_UNFINISHED):
            self._slide()
        return new

    def rest(self) -> str:
        return self._decode(self._window)[self._shown :] if len(self._window) > self._old else ""

    def _slide(self) -> None:
        """The last tokens become the context, unless they began within a character."""
        last = self._window[self._old :]
        if not (text := self._decode(last)).startswith(_UNFINISHED):
            self._window, self._shown = last, len(text)
        self._old = len(self._window)


class StopStrings:
    """Holds back the end of a text for as long as it may be the start of a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops, self._held = stops, ""
        self.is_met = False

    def add(self, piece: str) -> str:
        text = self._held + piece
        if found := [start for stop in self._stops if (start := text.find(stop)) >= 0]:
            self.is_met, self._held = True, ""
            return text[: min(found)]
        starts = (n for n in range(len(text)) if any(s.startswith(text[n:]) for s in self._stops))
        cut = next(starts, len(text))
        self._held = text[cut:]
        return text[:cut]

    def rest(self) -> str:
        return self._held
