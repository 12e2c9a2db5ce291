"""Starting a site's process."""

import asyncio
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from distnoise.errors import DistnoiseError
from distnoise.methods import import_every_method
from distnoise.sites.guard.policy import Policy
from distnoise.sites.identity.kit import Kit
from distnoise.version import __version__

if TYPE_CHECKING:
    from distnoise.sites.owner.offer import Offer


def enable_bounds_checks() -> None:
    """Make kernels check array indexes, since some come from outside. It must precede the import of numba."""
    if "numba" in sys.modules:
        raise DistnoiseError("A site needs a process of its own: start it with `distnoise site`.")
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator", NUMBA_CACHE_DIR="")
    # Checked code is cached in a folder that no other scan writes to or, without a writable home, not at all.
    with suppress(OSError, RuntimeError):
        caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(caches, "distnoise", f"checked-kernels-{__version__}")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ["NUMBA_CACHE_DIR"] = str(folder)


def run_site(kit: Kit, offers: Mapping[str, "Offer"], policy: Policy, folder: Path) -> None:
    """Serve until interrupted. The owner hears of faults in the data now, and not during a job."""
    from distnoise.sites.guard import audit
    from distnoise.sites.identity.signing import Identity
    from distnoise.sites.network import comms, worker
    from distnoise.sites.owner.site import Site
    from distnoise.sites.owner.warm_up import warm_up

    comms.lock_down(listens=False)
    opened = [(offer, offer.open()) for offer in offers.values()]
    policy.require_columns([name for _, own in opened for name in own.schema.names])
    for offer, own in opened:
        offer.decisions(own)
    del opened, own
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / audit.FOLDER).mkdir(mode=0o700, exist_ok=True)
    import_every_method()
    worker.refuse_pickles()
    asyncio.run(worker.serve(kit, Site(kit.name, offers, policy, folder, Identity.of(kit)), warm_up))
