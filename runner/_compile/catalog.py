"""Which passes a compiler has, and where in its pipeline each can be borrowed."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .._base.errors import UsageError
from .._input import device_config
from .._platforms import Platform, variants
from .._platforms.gpu import specification_file
from .._platforms.variants import Variant
from .._request import pipeline
from .._request.options import SPECIFICATION_FLAG
from .._request.pipeline import FIXED_POINT, Pipeline
from ..native.xla.compiler import Method
from ..native.xla.flags import NO_DUMPS
from ..native.xla.module import HloModule
from ..native.xla.stub_compile import LivePass, Node, StubCompile, leaves
from .session import Session

TRIVIAL = b"ENTRY e { p = f32[2] parameter(0)\n ROOT n = f32[2] negate(p) }"


class Site(NamedTuple):
    """One occurrence of a pass."""

    name: str
    cxx_class: str
    platform: Platform
    variant: Variant
    phase: Method
    unit: int
    position: int  # Among the leaves of its unit.

    def is_portable(self) -> bool:
        """Whether the pass's class is outside the namespaces of XLA's backends."""
        return not re.search(r"3xla3(gpu|cpu)|NS_3(gpu|cpu)", self.cxx_class)


class Catalog:
    """The passes of one platform's compiler, for a module's configuration and the user's flags."""

    def __init__(self, session: Session, platform: Platform, module: HloModule) -> None:
        self._session, self._platform, self._module = session, platform, module
        self._variants = [variants.OWN, *platform.variants]
        self._units: dict[tuple[Variant, Method], list[Node]] = {}

    def own_names(self) -> list[str]:
        """The name of each occurrence under the user's settings, the backend's included."""
        own = variants.OWN
        return [site.name for phase in own.phases for site in self._sites(own, phase)]

    def pipeline(self) -> Pipeline:
        """The HLO passes as the compiler would run them."""
        own = self.own_names()
        seen: dict[str, int] = {}

        def convert(node: Node) -> str | Pipeline:
            if isinstance(node, LivePass):
                seen[node.name] = seen.get(node.name, 0) + 1
                return node.name + (f"@{seen[node.name]}" if own.count(node.name) > 1 else "")
            steps = [convert(child) for child in node.children if leaves(child)]
            repeat = FIXED_POINT if node.most_rounds else 1
            name = pipeline.label(node.name)
            return Pipeline(*steps, name=name, repeat=repeat, at_most=node.most_rounds)

        units = self._survey(variants.OWN, "RunHloPasses")
        return Pipeline(*(convert(unit) for unit in units if leaves(unit)))

    def all_sites(self) -> Iterator[Site]:
        for variant in self._variants:
            for phase in variant.phases:
                yield from self._sites(variant, phase)

    def find(self, name: str, number: int) -> Site | None:
        """The pass in the user's own pipeline or else in the first variant that has it."""
        for variant in self._variants:
            found: list[Site] = []
            for phase in variant.phases:
                found += (site for site in self._sites(variant, phase) if site.name == name)
                if len(found) >= number:
                    return found[number - 1]
            if found:
                raise UsageError(
                    f"{name}@{number}: the {self._platform.name} pipeline has {name} only "
                    f"{len(found)} times; see --print-pipeline"
                )
        return None

    def relocate(self, site: Site) -> Site:
        """Its place in a compile of the module itself, which may skip the scheduler's units."""
        # One unit at a time: the rest of the backend can hang while other stub compiles wait.
        for number in range(site.unit + 1):
            with self.stub_compile(site.variant, site.phase, number, like_module=True) as stub:
                for index, leaf in enumerate(leaves(stub.units[0])):
                    if leaf.name == site.name:
                        return site._replace(unit=number, position=index)
        return site

    def stub_compile(
        self, variant: Variant, phase: Method, wait_at: int | str | None, like_module: bool = False
    ) -> StubCompile:
        """It compiles a stand-in for the module, which the compiler's own steps may change."""
        session = self._session
        compiler = session.compiler_of(self._platform)
        # Parts of the backend are not passes and do run, so they get a module that is easy on them.
        if like_module or (phase == "RunHloPasses" and not self._module.is_scheduled()):
            donor = self._module.clone()
        else:
            donor = HloModule.parse(session.library, session.options, TRIVIAL)
            donor.copy_config(self._module)
        if variant.shardy or variant.partitions > 1:
            device_config.pretend(session, donor, variant)
        flags = [NO_DUMPS, *variant.flags]
        for flag in variant.empty_files:
            (empty := session.worker.scratch / "empty.pbtxt").touch()
            flags.append(f"--{flag}={empty}")
        if variant.target:
            flags.append(f"--{SPECIFICATION_FLAG}={specification_file(session, variant.target)}")
        with donor.editing_options(session.options, flags):
            if not variant.own:
                session.enable_every_pass()
        return StubCompile(compiler, phase, donor, wait_at)

    def _survey(self, variant: Variant, phase: Method) -> list[Node]:
        if (variant, phase) not in self._units:
            with self.stub_compile(variant, phase, None) as stub:
                self._units[variant, phase] = stub.units
        return self._units[variant, phase]

    def _sites(self, variant: Variant, phase: Method) -> Iterator[Site]:
        for number, unit in enumerate(self._survey(variant, phase)):
            for index, leaf in enumerate(leaves(unit)):
                yield Site(leaf.name, leaf.cxx_class, self._platform, variant, phase, number, index)
