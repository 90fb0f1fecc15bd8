"""What a platform declares. Each other module here is one, and registers itself."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from .. import _builds
from .._base.errors import UsageError, did_you_mean
from .._base.installation import Build
from .._request.compile import Compile
from ..native.xla.compiler import StageHook, XlaCompiler
from ..native.xla.loading import DebugOptions, Library
from .context import Context
from .variants import Variant

NOTHING_TO_LAUNCH = b"// Nothing to launch.\n"

# The stages that need nothing of a platform but its compiler.
COMMON_STAGES = (
    "buffer-assignment",
    "executable",
    "hlo",
    "hlo-backend",
    "html",
    "llvm",
    "llvm-after-optimizations",
    "llvm-before-optimizations",
    "mlir",
    "stats",
)

P = TypeVar("P", bound="Platform")

registered: list["Platform"] = []


class Tool(NamedTuple):
    """A program from another wheel."""

    find: Callable[[], Path]  # Raises SetupError.
    wheel: str | None = None  # Set if only some stages need it. Its name is then a lit feature.
    stages: tuple[str, ...] = ()


class Platform:
    name: str  # As in --platform.
    feature: str  # Its lit feature, and the extra that installs it.
    title: str
    compiler: str | None = None  # Its backend in native/, by the name in the symbols' records.
    maker: str | None = None  # Of its GPUs.
    purpose = ""  # Who needs it, if most do not.
    # Each wheel that can serve, the preferred first, and the wheels that must come with it.
    wheels: Mapping[str, tuple[str, ...]] = {"jaxlib": ()}
    tools: Mapping[str, Tool] = {}
    stages: tuple[str, ...]
    code_stage: str  # Its last stage of code that needs no optional tool.
    figures: tuple[str, ...]
    default_target: str | None = None
    self_test_target: str | None = None
    executable_proto: str
    variants: Sequence[Variant] = ()
    harmless_logs: tuple[str, ...] = ()  # Patterns of what it logs for want of a device.

    def build(self, release: str | None = None) -> Build:
        """That of a Compile's release. Raises SetupError, with the command that installs it."""
        return _builds.named(release).jaxlib()

    def require_tools(self, build: Build) -> None:
        """Raises SetupError if the build lacks what every compile needs from other wheels."""

    def files_used(self, build: Build) -> list[Path]:
        """Those beside the library whose contents decide what it gives."""
        return []

    def targets(self) -> dict[str, str]:
        """Names and descriptions."""
        return {}

    def explain_unknown(self, target: str) -> None:
        """Raises UsageError if a target that no platform has is one of ours on another host."""

    def refine(self, compile_: Compile) -> "Platform":
        """Another of the same name, if that serves this compile better."""
        return self

    def explain_missing_device(self, message: str) -> str:
        """The cause and the next step, if this error of XLA's comes only from having no device."""
        return ""

    def warm_up(self, library: Library, options: DebugOptions) -> None:
        """Do in a warm parent what each compile would repeat."""

    def start(self, context: Context, target: str | None) -> XlaCompiler:
        raise UsageError(f"--platform={self.name} has no compiler of its own; pass cpu or gpu")

    def own_stage(self, stage: str, context: Context, compiler: Any) -> StageHook:
        """One that is not common. `compiler` is what `start` gave."""
        raise NotImplementedError(stage)

    def place(self, context: Context, config: Any, where: str) -> None:
        """Add to an HloModuleConfigProto what JAX tells this compiler about the machine."""

    def in_steady_order(self, context: Context, executable: bytes) -> bytes:
        return executable

    def compute_capability(self, context: Context) -> tuple[int, int] | None:
        return None

    def check_stage(self, stage: str) -> None:
        if stage not in self.stages:
            raise UsageError(
                f"--platform={self.name} has no stage '{stage}'{did_you_mean(stage, self.stages)}; "
                f"it has {', '.join(self.stages)}"
            )

    def check_topology(self, topology: object) -> None:
        if topology and not self.maker:
            raise UsageError(f"a topology is one of GPUs; drop it for --platform={self.name}")

    def check_target(self, target: str | None) -> None:
        if target is None or target in self.targets():
            return
        for other in registered:
            other.explain_unknown(target)
            if target in other.targets():
                raise UsageError(
                    f"--target={target} does not fit --platform={self.name}; "
                    f"pass --platform={other.name}"
                )
        raise UsageError(
            f"--platform={self.name} has no target '{target}'"
            f"{did_you_mean(target, self.targets())}; see --list-targets"
        )


def register(platform: P) -> P:
    registered.append(platform)
    return platform
