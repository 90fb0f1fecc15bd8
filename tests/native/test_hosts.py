"""Other machines and older releases, as far as their published wheels can show from here."""

import ctypes
import importlib.metadata
import mmap
import re
import struct
import sys
from pathlib import Path

import capstone
import pytest
from helpers import ADD, DOUBLE_NEGATION, error_of, output_of, write_suite
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo_lit import _platforms
from hlo_lit._base import host, installation
from hlo_lit.native import symbol_table
from hlo_lit.native.abi import aarch64, x86_64
from hlo_lit.native.abi.arguments import FirstOfTwo, Large
from hlo_lit.native.abi.library import architecture
from hlo_lit.native.features import Inventory
from hlo_lit.native.symbols import DATA, FAMILY, OBJECT, REPLACED, SYMBOLS, WRAPPED

JAXLIB = importlib.metadata.version("jaxlib")
NATIVE = Path(symbol_table.__file__).parent
LINUX_ARM, MACOS = "aarch64-manylinux_2_28", "aarch64-apple-darwin"

RETURN_OBJECTS = {name for name, each in SYMBOLS.items() if OBJECT in each.form}

ARM = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
ARM.detail = True


@pytest.fixture
def download(run, tmp_path):
    def download(requirement, *options):
        install = ("-m", "uv", "pip", "install", "--python", sys.executable, "--no-deps")
        result = run(sys.executable, *install, "--target", tmp_path, requirement, *options)
        assert result.returncode == 0, result.stderr
        return tmp_path

    return download


class Image:
    """A library's code by address. Its segments are not loaded."""

    def __init__(self, path):
        from elftools.elf.elffile import ELFFile

        with path.open("rb") as file:
            self._data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            # A Mach-O library's code is at its offset in the file.
            text = None if path.suffix == ".dylib" else ELFFile(file).get_section_by_name(".text")
        self._shift = text["sh_addr"] - text["sh_offset"] if text is not None else 0

    def read(self, address, size):
        return self._data[address - self._shift : address - self._shift + size]

    def reads_x8(self, entry):
        """Whether the function, or one that it hands x8 on to, uses the x8 that it was given."""
        pending, seen = [entry], set()
        while pending:
            if (address := pending.pop()) in seen:
                continue
            seen.add(address)
            each = next(ARM.disasm(self.read(address, 4), address), None)
            if each is None:
                continue
            read, written = ({ARM.reg_name(r) for r in regs} for regs in each.regs_access())
            if "x8" in read:
                return True
            # On macOS a large frame starts by calling a stack probe, which keeps every argument.
            if (each.mnemonic, each.op_str) == ("blr", "x16"):
                pending.append(address + 4)
            if written & {"x8", "w8"} or re.match("ret|brk|br$|blr", each.mnemonic):
                continue
            if re.match(r"b$|bl$|b\.|[ct]bn?z", each.mnemonic):
                pending.append(each.operands[-1].imm)
            # A call destroys x8.
            if each.mnemonic not in ("b", "bl"):
                pending.append(address + 4)
        return False


@pytest.mark.slow
@pytest.mark.downloads
@pytest.mark.parametrize(
    ("wheel", "platform", "library"),
    [
        ("jaxlib", LINUX_ARM, "jaxlib/libjax_common.so"),
        ("jaxlib", MACOS, "jaxlib/libjax_common.dylib"),
        pytest.param(
            "jax-cuda13-pjrt",
            LINUX_ARM,
            "jax_plugins/xla_cuda13/xla_cuda_plugin.so",
            marks=pytest.mark.cuda,
        ),
    ],
)
def test_arm_wheel_has_our_symbols_in_the_form_that_we_call(download, wheel, platform, library):
    ours = installation.jaxlib() if wheel == "jaxlib" else _platforms.CUDA.build()
    path = download(f"{wheel}=={ours.version}", "--python-platform", platform) / library
    table, image = symbol_table.table(path), Image(path)
    # That one wheel lacks the function with which XLA's test-only passes rename.
    is_short = (platform, ours.version) == (MACOS, "0.10.2")
    lost = {"SetAndSanitizeName": ["test-passes"]} if is_short else {}
    assert Inventory(ours._replace(library=path), table).missing == lost

    forms = {name: each.form for name, each in SYMBOLS.items() if name in table}
    functions = {name for name, form in forms.items() if form not in (DATA, FAMILY)}
    using_x8 = {name for name in functions if image.reads_x8(table[name][0])}
    assert using_x8 - RETURN_OBJECTS == set(), "give these the form OBJECT"
    assert (functions & RETURN_OBJECTS) - using_x8 == set(), "these return no object"

    if wheel != "jaxlib":
        here = Image(ours.library).read(*symbol_table.table(ours.library)["~CompileOptions"][:2])
        (store, *_) = aarch64.members_loaded(image.read(*table["~CompileOptions"][:2]))
        # Only a std::function or two differ in size.
        assert abs(store - architecture.members_loaded(here)[0]) <= 64

    for name in (each for each in functions if forms[each] & (REPLACED | WRAPPED)):
        address, size, _ = table[name]
        assert size >= aarch64.JUMP_SIZE or f"{name.split('::')[0]}::vtable" in table, name
        assert REPLACED in forms[name] or aarch64.decode_prologue(image.read(address, size)), name


def test_every_function_that_is_called_for_an_object_is_marked():
    """This also covers the functions of old releases and of ROCm, which have no Arm wheel here."""
    source = "".join(each.read_text() for each in NATIVE.rglob("*.py"))
    names = set(re.findall(r'\.(?:construct|call_string|call_status_or)\(\s*"([^"]+)"', source))
    constructors = {name for name, each in SYMBOLS.items() if "C2E" in each.patterns[0]}
    assert len(names) > 30
    assert names - constructors - RETURN_OBJECTS == set()


def test_two_word_struct_is_never_parted():
    view = FirstOfTwo(10), 11
    # x86-64 gives the last register to a later argument, and AArch64 leaves it empty.
    assert x86_64.lay_out([1, 2, 3, 4, 5, *view, 6]) == [1, 2, 3, 4, 5, 6, 10, 11]
    assert x86_64.lay_out([1, 2, 3, 4, *view, 6]) == [1, 2, 3, 4, 10, 11, 6]
    assert aarch64.lay_out([*range(1, 8), *view, 8]) == [*range(1, 8), 0, 10, 11, 8]
    assert aarch64.lay_out([*range(1, 7), *view, 8]) == [*range(1, 7), 10, 11, 8]


def test_large_struct_goes_on_the_stack_or_by_address():
    large = Large.of(7, 8, 9)
    assert x86_64.lay_out([1, large, 2]) == [1, 2, 0, 0, 0, 0, 7, 8, 9]
    first, address, last = aarch64.lay_out([1, large, 2])
    assert (first, ctypes.string_at(address, 24), last) == (1, struct.pack("3Q", 7, 8, 9), 2)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    instruction=st.builds(
        # Each choice of the top byte, where the kinds of instruction differ.
        lambda top, rest: struct.pack("<I", top << 24 | rest),
        st.sampled_from([0x10, 0x14, 0x18, 0x34, 0x37, 0x54, 0x58, 0x90, 0x94, 0xA9, 0xB0, 0xF0]),
        st.integers(0, 2**24 - 1),
    ),
    position=st.integers(0, 3),
    address=st.integers(2**31, 2**44).map(lambda each: each * 4),
)
def test_moved_arm_instruction_keeps_its_meaning_or_is_refused(instruction, position, address):
    paciasp = struct.pack("<I", 0xD503233F)
    code = paciasp * position + instruction + paciasp * (3 - position)
    here = next(ARM.disasm(instruction, address + 4 * position), None)
    elsewhere = next(ARM.disasm(instruction, 1 << 50), None)
    prologue = aarch64.decode_prologue(code)
    moved = prologue and aarch64.resumption(prologue, address, 0)
    if here is None:
        return
    if here.mnemonic == "adrp":
        load, skip = ARM.disasm(moved[4 * position :][:8], 0)
        assert (load.mnemonic, load.op_str) == ("ldr", f"{here.op_str.split()[0]} #8")
        assert (skip.mnemonic, skip.op_str) == ("b", "#0x10")
        assert struct.unpack_from("<Q", moved, 4 * position + 8)[0] == here.operands[1].imm
    elif here.op_str == elsewhere.op_str:
        assert moved == code + aarch64.jump(16, address + 16)
    else:
        assert moved is None


def test_target_of_another_machine_names_the_fix(hlo_opt):
    target, other = ("neon", "aarch64") if host.MACHINE == "x86_64" else ("avx2", "x86_64")
    message = error_of(hlo_opt("--platform=cpu", f"--target={target}", stdin=ADD))
    assert f"needs an {other} host" in message
    assert _platforms.CPU.default_target in message


def test_machine_is_a_feature_and_its_other_names_are_refused(run, tmp_path):
    files = {
        f"{name}.hlo": f"// REQUIRES: {name}\n// RUN: hlo-opt --version\n"
        for name in ("x86_64", "aarch64", "arm64")
    }
    shown = run("lit", "-a", write_suite(tmp_path, files)).stdout
    verdicts = {
        name: verdict for verdict, name in re.findall(r"(?m)^(\w+): .* (\w+)\.hlo \(", shown)
    }
    expected = {"x86_64": "UNSUPPORTED", "aarch64": "UNSUPPORTED", "arm64": "UNRESOLVED"}
    assert verdicts == {**expected, host.MACHINE: "PASS"}


@pytest.mark.slow
@pytest.mark.downloads
def test_oldest_release_is_driven_and_refuses_what_it_lacks(download, hlo_opt):
    env = {"PYTHONPATH": download("jaxlib==0.7.1")}

    def old(*arguments):
        return hlo_opt("--platform=cpu", *arguments, stdin=DOUBLE_NEGATION, env=env)

    assert "cpu: jaxlib 0.7.1" in output_of(old("--version"))
    # The first compile runs the self-test, which covers the stages, stats and single passes.
    assert re.search(r"(?m)^algsimp@\d", output_of(old("--print-changed")))
    assert "negate(" in output_of(old("--xla_disable_hlo_passes=algsimp"))
    assert re.search(r"simplification.*\*<=25", output_of(old("--print-pipeline")), re.DOTALL)
    refusal = error_of(old("--stage=asm"))
    assert refusal.startswith("with jaxlib 0.7.1, --stage=asm (the feature 'asm') cannot work: ")
    assert "The nearest release that has it is jaxlib 0.9.1;" in refusal
    assert "--v (the feature 'vlog') cannot work" in error_of(old("--v=1"))


# Python's own modules choose their platform when imported, so those come first.
AS_ON_WINDOWS = """
import lit.main, os, platformdirs, pytest, sys, _pytest.config
from _pytest.config import default_plugins
for name in default_plugins:
    __import__(f"_pytest.{name}")
real = sys.platform
class Windows(str):
    def __eq__(self, other):
        ours = sys._getframe(1).f_globals["__name__"].startswith("hlo_lit")
        return other == ("win32" if ours else real)
    __hash__ = str.__hash__
sys.platform = Windows(real)
for name in ("uname", "fork", "register_at_fork"):
    delattr(os, name)
sys.modules["resource"] = sys.modules["fcntl"] = None
"""


@pytest.mark.parametrize(
    "start",
    [
        "script('hlo-opt')",
        "script('hlo-lit')",
        "sys.argv[1:] = ['.']; lit.main.main()",
        "sys.exit(pytest.main(['.']))",
        "sys.exit(pytest.main(['-o', 'python_files=uses_*.py', '../fixture', '--tb=line']))",
        "import hlo_lit\ntry: hlo_lit.Compiler\nexcept hlo_lit.SetupError as e: sys.exit(str(e))",
    ],
)
def test_windows_is_pointed_to_wsl(run, tmp_path, start):
    suite = write_suite(tmp_path / "suite", {"a.hlo": "// RUN: hlo-opt --version\n"})
    (tmp_path / "fixture").mkdir()
    (tmp_path / "fixture/uses_it.py").write_text("def test_it(hlo): pass")
    script = (
        "from importlib.metadata import entry_points\n"
        "def script(name): sys.exit(entry_points(group='console_scripts')[name].load()())\n"
    )
    result = run(sys.executable, "-P", "-c", AS_ON_WINDOWS + script + start, cwd=suite)
    said = result.stdout + result.stderr
    assert result.returncode != 0
    assert "install it in WSL" in said
    assert not re.search("Traceback|ImportError|ModuleNotFound", said)


def test_other_projects_tests_still_run_on_windows(run, tmp_path):
    (tmp_path / "test_other.py").write_text("def test_other(): pass")
    (tmp_path / "data.txt").touch()
    program = AS_ON_WINDOWS + "sys.exit(pytest.main([]))"
    shown = output_of(run(sys.executable, "-P", "-c", program, cwd=tmp_path))
    assert "hlo-lit" in shown
    assert "1 passed" in shown
