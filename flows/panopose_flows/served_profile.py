"""While `serve` runs its own server, a Prefect profile points the user's `prefect` command at it, with the password.

Without one, that command starts a temporary server, and `--watch` waits there for events that never come.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

SUFFIX = "-served"


def configured_url() -> str | None:
    """The server that the user chose. Ours does not count: it may have been killed, or may stop during a command."""
    from prefect.context import get_settings_context
    from prefect.settings import PREFECT_API_URL

    is_ours = get_settings_context().profile.name.endswith(SUFFIX) and not os.environ.get("PREFECT_API_URL")
    return None if is_ours else PREFECT_API_URL.value()


@contextmanager
def served_profile(client_settings: dict[Any, str]) -> Iterator[None]:
    """A copy of the active profile is active meanwhile. Its name says which to go back to, even after a kill."""
    from prefect.settings import PREFECT_PROFILES_PATH, Profile, load_profiles, save_profiles

    profiles = load_profiles()
    own = (profiles.active_name or "ephemeral").removesuffix(SUFFIX)
    settings = profiles[own].settings if own in profiles else {}
    profiles.profiles_by_name[own + SUFFIX] = Profile(name=own + SUFFIX, settings=settings | client_settings)
    profiles.set_active(own + SUFFIX)
    with suppress(FileNotFoundError):  # a file that Prefect makes is private, but one that is there may not be
        PREFECT_PROFILES_PATH.value().chmod(0o600)
    save_profiles(profiles)
    try:
        yield
    finally:
        profiles = load_profiles()
        if profiles.active_name == own + SUFFIX:
            profiles.set_active(own, check=False)
        profiles.profiles_by_name.pop(own + SUFFIX, None)
        save_profiles(profiles)
