"""Starting a site's process."""

import asyncio
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from distnoise.errors import DistnoiseError, InputError
from distnoise.sites.guard.policy import Policy
from distnoise.sites.identity.kit import Kit
from distnoise.version import __version__

if TYPE_CHECKING:
    from distnoise.sites.owner.site_job import Offer


def enable_bounds_checks() -> None:
    """Facts from outside index into arrays. Kernels check that only if told so before numba is imported."""
    if "numba" in sys.modules:
        raise DistnoiseError("A site needs a process of its own: start it with `distnoise site`.")
    # numba's cache does not tell checked code from unchecked, so checked code gets a folder to itself.
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    os.environ["NUMBA_CACHE_DIR"] = str(Path(caches, "distnoise", f"checked-kernels-{__version__}"))
    os.environ["NUMBA_CACHE_LOCATOR_CLASSES"] = "UserProvidedCacheLocator"
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    try:
        Path(os.environ["NUMBA_CACHE_DIR"]).mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot keep compiled code in {caches}: {error.strerror}. Set XDG_CACHE_HOME.") from None


def run_site(kit: Kit, offers: Mapping[str, "Offer"], policy: Policy, folder: Path) -> None:
    """Serve until interrupted. The owner hears of faults in the data now, and not during a job."""
    from distnoise.sites.guard import audit
    from distnoise.sites.messages import catalogue
    from distnoise.sites.network import comms, worker
    from distnoise.sites.owner.site import Site
    from distnoise.sites.owner.warm_up import warm_up

    comms.lock_down(listens=False)
    policy.require_columns([name for offer in offers.values() for name in offer.open().schema.names])
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / audit.FOLDER).mkdir(mode=0o700, exist_ok=True)
    catalogue.import_every_method()
    worker.refuse_pickles()
    asyncio.run(worker.serve(kit, Site(kit.name, offers, policy, folder), warm_up))
