"""Words an operation's site for the checks that look at single operations."""

import sys
from collections.abc import Callable
from functools import partial

from tensorfuzz.models.numerics.sites import Site, running_site
from tensorfuzz.sdk.inspection import Place

_NEAREST_FRAMES = 12


def place_of(site: Site, inside: str = "") -> Place:
    """`inside` says more of where it is, such as in which function of a library."""
    account = site.title + inside
    if site.line:
        account += f", at {site.line}" + (f": `{code}`" if (code := site.line.code) else "")
    if site.caller:
        account += f", called from {site.caller}"
    return Place(site.place, account)


class RunningPlaces:
    """Reading the whole stack is slow, and a search comes to each place many times."""

    def __init__(self) -> None:
        self._sites: dict[object, Site] = {}

    def here(self, operation: str) -> tuple[object, Callable[[], Place]]:
        """Return the key and the place of an operation that eager code is running."""
        frame, calls = sys._getframe(1), list[object]()
        while frame.f_back and len(calls) < _NEAREST_FRAMES:
            calls.append((frame.f_code, frame.f_lasti))
            frame = frame.f_back
        if (key := (operation, *calls)) not in self._sites:
            self._sites[key] = running_site(operation)
        return self._sites[key].place, partial(place_of, self._sites[key])
