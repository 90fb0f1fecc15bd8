"""Makes sure of releases ahead of a search, so that no attempt pays for a download or self-test."""

from collections.abc import Collection, Iterable

from hlo_lit import _builds
from hlo_lit import _platforms as platforms
from hlo_lit import _selftest as selftest
from hlo_lit._base.errors import Error
from hlo_lit._builds import published, store
from hlo_lit._builds.package_index import IndexedWheel
from hlo_lit._client import Client
from hlo_lit._compile.jobs import settings
from hlo_lit._request.compile import Compile


def title(release: str) -> str:
    return f"jaxlib {release}" if _builds.is_version(release) else release


def problem_with(release: str, gpus: Collection[str]) -> str | None:
    """Why it cannot be judged by its own compilers. `gpus` are keys of platforms.EXTRAS."""
    if isinstance(found := _wheels(release, gpus), str):
        return found
    try:
        for platform in (platforms.CPU, *(platforms.EXTRAS[each] for each in sorted(gpus))):
            selftest.require_sound(platform, release)
            # A first job fills the caches, as of the library's symbols.
            Client(Compile(platform.name, platform.self_test_target, release=release)).run(settings)
    except Error as error:
        return f"cannot be driven: {error}"
    return None


def downloads(needs: Iterable[tuple[str, Collection[str]]]) -> list[str]:
    """What to say before these releases are fetched with their plugins: its size, and problems."""
    missing: dict[IndexedWheel, str] = {}
    lines = []
    for release, gpus in needs:
        if isinstance(found := _wheels(release, gpus), str):
            lines.append(f"{title(release)} {found}")
        else:
            missing |= {each: release for each in found if not published.is_here(each)}
    if count := len(set(missing.values())):
        amount = f"{sum(each.size or 0 for each in missing) / 1e6:,.0f} MB"
        if unknown := sum(each.size is None for each in missing):
            amount += f" and {unknown} wheels whose size the index does not give"
        plural = "s" if count > 1 else ""
        lines.append(f"{count} release{plural} to install in {store.folder()}: {amount}")
    return [*dict.fromkeys(lines)]


def _wheels(release: str, gpus: Collection[str]) -> list[IndexedWheel] | str:
    """Those that it takes from the index, or why it has not all of its own."""
    wheels = _builds.named(release) if _builds.is_version(release) else None
    if not isinstance(wheels, published.PublishedRelease):
        return []
    try:
        found: list[object] = [wheels.jaxlib_wheel()]
        for platform in (platforms.EXTRAS[each] for each in sorted(gpus)):
            plugin = wheels.plugin_wheel(platform.wheels, str(platform.compiler))
            if not (plugin and published.is_of(plugin.version, release)):
                return f"has no {platform.title} plugin of its own"
            found.append(plugin)
    except Error as error:
        return f"cannot be installed: {error}"
    return [each for each in found if isinstance(each, IndexedWheel)]
