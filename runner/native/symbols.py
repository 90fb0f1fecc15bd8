"""One record for each private symbol that we use. scripts/move_pin.py holds them to the wheels."""

import enum
from typing import NamedTuple

from .._base.host import MACHINE


class Form(enum.Flag):
    """How a symbol is used. A test holds this to the Arm wheels' machine code."""

    DATA = enum.auto()
    FAMILY = enum.auto()  # Many pieces of data, told apart by the pattern's group.
    PLAIN = enum.auto()  # A constructor, or a function whose result fits in registers.
    # Its result comes back through an address, as a Status, a string or a unique_ptr does. On
    # x86-64 that is a first argument like any other, but on AArch64 it has a register of its own.
    OBJECT = enum.auto()
    REPLACED = enum.auto()  # A handler is called instead.
    WRAPPED = enum.auto()  # A handler is called instead, and may call the original.


DATA, FAMILY, PLAIN, OBJECT, REPLACED, WRAPPED = Form


class Symbol(NamedTuple):
    """`features` and `releases` are lists of words. "cpu:", "cuda:", "rocm:" or "gpu:" before a
    word limits it to the libraries of that compiler.
    """

    name: str
    form: Form
    features: str  # Those in features.py that cannot work without it.
    # Each must match a whole mangled name, and the first that does wins. A pattern spells out the
    # leading parameters, so that a release which changes them is refused and not called wrongly.
    patterns: tuple[str, ...]
    releases: str  # FIRST..LAST with either end open, or "none". By default, all have it.
    optional: bool  # Whether the other releases do without it.
    # For a function that is intercepted hundreds of times in a compile, how many words it takes.
    words: int = 0


def _symbol(
    name: str, form: Form, features: str, *patterns: str, releases: str = "", only: str = ""
) -> Symbol:
    """`only` stands for `releases` where the other releases lose nothing by lacking it."""
    return Symbol(name, form, features, patterns, releases or only, bool(only))


def _backend(scope: str) -> str:
    """The features that run this compiler's backend."""
    stages = ("hlo-backend", "llvm", "asm", "ptx", "thunks", "executable", "mlir", "triton")
    return " ".join(f"{scope}:{each}" for each in stages)


# In a mangled name, an int64_t is `l` on Linux and `x` on macOS.
_TAG = "(B5cxx11)?"  # libstdc++ marks functions that return a std::string.
_VIEW = r"(NSt3__\w+|St)17basic_string_view"
_MODULE_PTR = r"(NSt3__\w+|St)10unique_ptrINS_9HloModuleE"
_COMPILE_BINARY = r"19CompileTargetBinaryERKNS_15HloModuleConfigEPN4llvm6Module\w+"
_FILLS_UNITS = "cuda:0.10.2.. rocm:0.12.0.."  # Earlier releases use what they have.

# fmt: off
_RECORDS = (
    # Loading, logging and flags.
    # An exported function, whose address tells where the library was loaded.
    _symbol("anchor", PLAIN, "hlo", "GetPjrtApi", "Wrapped_PyInit__jax"),
    # These two are thread-local, so their addresses are offsets.
    _symbol("hash seed", DATA, "hlo", r"_ZZN4absl\w+(8NextSeed|17NextHashTableSeed)EvE4seed"),
    _symbol("hash seed guard", DATA, "hlo",
        r"_ZGVZN4absl\w+(8NextSeed|17NextHashTableSeed)EvE4seed"),
    _symbol("SetMinLogLevel", PLAIN, "hlo",
        r"_ZN4absl\w+14SetMinLogLevelENS\w+", only="cuda:0.7.2.."),
    _symbol("UpdateGlobalVLogLevel", PLAIN, "vlog",
        r"_ZN4absl\w+21UpdateGlobalVLogLevelEi", releases="cpu:0.7.2.. cuda:0.7.2.."),
    _symbol("PrependVModule", PLAIN, "vmodule",
        rf"_ZN4absl\w+14PrependVModuleE{_VIEW}\w+i", releases="cuda:0.7.2.."),
    _symbol("Flags::Parse", PLAIN | WRAPPED, "hlo",
        r"_ZN3tsl5Flags5ParseEPiPPcN4absl\w+",
        r"_ZN3tsl5Flags5ParseEPiPPcRKSt6vector\w+"),
    _symbol("Flags::Usage", OBJECT, "list-flags",
        rf"_ZN3tsl5Flags5Usage{_TAG}E{_VIEW}\w+",
        r"_ZN3tsl5Flags5UsageERKNSt7__cxx11\w+St6vector\w+"),
    _symbol("flag_values", DATA, "hlo", "_ZN3xlaL11flag_valuesE"),
    _symbol("GetDebugOptionsFromFlags", OBJECT, "hlo", "_ZN3xla24GetDebugOptionsFromFlagsEv"),
    _symbol("DebugOptions::vtable", DATA, "hlo", "_ZTVN3xla12DebugOptionsE"),
    _symbol("DumpHloModuleIfEnabled", OBJECT, "dumps",
        rf"_ZN3xla22DumpHloModuleIfEnabled{_TAG}ERKNS_9HloModuleE{_VIEW}\w+DebugOptionsE",
        rf"_ZN3xla22DumpHloModuleIfEnabled{_TAG}ERKNS_9HloModuleE{_VIEW}IcSt11char_traitsIcEE"),
    _symbol("DumpingEnabledForHloModule", PLAIN, "dumps",
        rf"_ZN3xla26DumpingEnabledForHloModuleE{_VIEW}\w+DebugOptionsE"),

    # Protocol buffers.
    _symbol("ParseFromArray", PLAIN, "hlo",
        "_ZN6google8protobuf11MessageLite14ParseFromArrayEPKvi"),
    _symbol("SerializeAsString", OBJECT, "hlo",
        f"_ZNK6google8protobuf11MessageLite17SerializeAsString{_TAG}Ev"),
    _symbol("PrintToString", PLAIN, "hlo",
        r"_ZN6google8protobuf10TextFormat13PrintToStringERKNS0_7MessageEP\w+"),
    _symbol("descriptor", FAMILY, "gpu:hlo protos devices stats executable",
        r"_ZL\d+descriptor_table_protodef_(\w+)"),
    _symbol("HloModuleProto()", PLAIN, "protos devices stats",
        "_ZN3xla14HloModuleProtoC2EPN6google8protobuf5ArenaE"),
    _symbol("HloModuleConfigProto()", PLAIN, "devices",
        "_ZN3xla20HloModuleConfigProtoC2EPN6google8protobuf5ArenaE"),
    # These only give back memory.
    _symbol("~HloModuleProto", PLAIN, "", "_ZN3xla14HloModuleProtoD2Ev"),
    _symbol("~BufferAssignmentProto", PLAIN, "", "_ZN3xla21BufferAssignmentProtoD2Ev"),
    _symbol("~CpuExecutable", PLAIN, "", "_ZN3xla3cpu13CpuExecutableD2Ev"),
    _symbol("~GpuExecutable", PLAIN, "", "_ZN3xla3gpu13GpuExecutableD2Ev"),
    _symbol("~GpuExecutableProto", PLAIN, "", "_ZN3xla3gpu18GpuExecutableProtoD2Ev"),
    _symbol("~HloCostAnalysis", PLAIN, "", "_ZN3xla15HloCostAnalysisD2Ev"),

    # Modules.
    _symbol("HloModuleConfig()", PLAIN, "hlo", "_ZN3xla15HloModuleConfigC2Ev"),
    _symbol("HloModuleConfig(copy)", PLAIN, "devices passes", "_ZN3xla15HloModuleConfigC2ERKS0_"),
    _symbol("HloModuleConfig::ToProto", OBJECT, "devices", "_ZNK3xla15HloModuleConfig7ToProtoEv"),
    _symbol("HloModuleConfig::CreateFromProto", OBJECT, "devices",
        r"_ZN3xla15HloModuleConfig15CreateFromProtoERK\w+"),
    _symbol("HloModule::mutable_config", PLAIN, "devices passes gpu:executable",
        "_ZN3xla9HloModule14mutable_configEv"),
    _symbol("HloModule::Clone", OBJECT, "passes",
        r"_ZNK3xla9HloModule5CloneERK(?!\w+CloneContext)\w+optional\w+"),
    _symbol("ParseAndReturnUnverifiedModule", OBJECT, "hlo",
        rf"_ZN3xla30ParseAndReturnUnverifiedModuleE{_VIEW}\w+HloModuleConfig\w+HloParserOptionsE"),
    _symbol("CreateModuleConfigFromProto", OBJECT, "protos",
        r"_ZN3xla9HloModule27CreateModuleConfigFromProtoERKNS_14HloModuleProtoE"
        r"RKNS_12DebugOptionsEPKNS_16ExecutionOptionsE"),
    _symbol("HloModule::CreateFromProto", OBJECT, "protos",
        r"_ZN3xla9HloModule15CreateFromProtoERKNS_14HloModuleProtoERKNS_15HloModuleConfigEb"
        r"\w+CompilationEnvironments\w+bPNS_21BufferAssignmentProtoE",
        r"_ZN3xla9HloModule15CreateFromProtoERKNS_14HloModuleProtoERKNS_15HloModuleConfigEb"
        r"St10unique_ptrINS_23CompilationEnvironmentsESt14default_deleteIS8_EE"),
    # The second form, with its tag, shows that the library uses libstdc++.
    _symbol("HloModule::ToString", OBJECT, "hlo",
        "_ZNK3xla9HloModule8ToStringEv",
        "_ZNK3xla9HloModule8ToStringB5cxx11Ev"),
    _symbol("HloModule::Print", PLAIN | WRAPPED, "print-options",
        r"_ZNK3xla9HloModule5PrintEPNS_7PrinterERKNS_15HloPrintOptionsERKN4absl\w+",
        "_ZNK3xla9HloModule5PrintEPNS_7PrinterERKNS_15HloPrintOptionsE"),
    _symbol("HloModule::ToProto", PLAIN, "protos devices stats",
        "_ZNK3xla9HloModule7ToProtoEPNS_14HloModuleProtoENS_15HloProtoOptionsE",
        "_ZNK3xla9HloModule7ToProtoEPNS_14HloModuleProtoE", only="0.9.1.."),
    _symbol("MakeComputationPostOrder", OBJECT | WRAPPED,
        "html flops run kernels cpu:thunks test-passes",
        r"_ZNK3xla9HloModule24MakeComputationPostOrderERKN4absl(?!\w+HloComputation)\w+b"),
    _symbol("MakeInstructionPostOrder", OBJECT, "html flops test-passes",
        "_ZNK3xla14HloComputation24MakeInstructionPostOrderEv"),
    _symbol("HloComputation::ToString", OBJECT, "html run",
        f"_ZNK3xla14HloComputation8ToString{_TAG}Ev"),

    # What a hunt makes its modules of.
    _symbol("HloOpcodeString", PLAIN, "hunt", "_ZN3xla15HloOpcodeStringENS_9HloOpcodeE"),
    _symbol("IsOpElementwise", PLAIN, "hunt",
        "_ZN3xla14HloInstruction15IsOpElementwiseENS_9HloOpcodeE"),
    _symbol("ConvertHloToStablehlo", OBJECT, "hunt",
        "_ZN3xla21ConvertHloToStablehloERN4mlir11MLIRContextEPKNS_9HloModuleE"),

    # StableHLO.
    _symbol("MLIRContext()", PLAIN, "stablehlo", "_ZN4mlir11MLIRContextC2ENS0_9ThreadingE"),
    _symbol("ParseMlirModuleString", OBJECT, "stablehlo",
        rf"_ZN3xla21ParseMlirModuleStringE{_VIEW}\w+MLIRContextE"),
    _symbol("OpPrintingFlags()", PLAIN, "stablehlo mlir triton",
        "_ZN4mlir15OpPrintingFlagsC2Ev"),
    _symbol("OpPrintingFlags::enableDebugInfo", PLAIN, "stablehlo",
        "_ZN4mlir15OpPrintingFlags15enableDebugInfoEbb"),
    _symbol("OpPrintingFlags::elideLargeElementsAttrs", PLAIN, "stablehlo",
        "_ZN4mlir15OpPrintingFlags23elideLargeElementsAttrsE[lx]"),
    _symbol("Operation::print", PLAIN, "stablehlo mlir triton",
        "_ZN4mlir9Operation5printERN4llvm11raw_ostreamERKNS_15OpPrintingFlagsE"),
    _symbol("ExecutableBuildOptionsProto()", PLAIN, "stablehlo",
        "_ZN3xla27ExecutableBuildOptionsProtoC2EPN6google8protobuf5ArenaE"),
    _symbol("ExecutableBuildOptionsFromProto", OBJECT, "stablehlo",
        r"_ZN3xla31ExecutableBuildOptionsFromProtoERK\w+ProtoE"),
    _symbol("chlo options: CPU", PLAIN, "cpu:stablehlo",
        "_ZN4mlir4mhlo32getCpuChloToHighLevelMhloOptionsEv", only="cpu:0.12.1.. gpu:none"),
    _symbol("chlo options: GPU", PLAIN, "gpu:stablehlo",
        "_ZN4mlir4mhlo32getGpuChloToHighLevelMhloOptionsEv", only="cpu:none gpu:0.8.0.."),
    _symbol("chlo options: default", PLAIN, "cpu:stablehlo",
        "_ZN4mlir4mhlo36getDefaultChloToHighLevelMhloOptionsEv",
        only="cpu:0.8.0..0.12.0.1 gpu:0.8.0.."),
    _symbol("MlirToXlaComputation", OBJECT, "stablehlo",
        r"_ZN3xla20MlirToXlaComputationEN4mlir8ModuleOpERNS_14XlaComputationEbb"
        r"PNS_22ExecutableBuildOptionsE(RK\w+HighLevelMhloPassOptionsE)?"),

    # The emitters' MLIR.
    _symbol("mlir::PassManager::run", PLAIN | WRAPPED, "mlir",
        "_ZN4mlir11PassManager3runEPNS_9OperationE"),
    _symbol("mlir::OpToOpPassAdaptor::run", PLAIN | WRAPPED, "triton",
        "_ZN4mlir6detail17OpToOpPassAdaptor3runEPNS_4PassEPNS_9OperationENS_15AnalysisManagerEbj"),

    # Passes.
    _symbol("HloPassInterface::Run", OBJECT | WRAPPED, "hlo",
        r"_ZN3xla16HloPassInterface3RunEPNS_9HloModuleERKN4absl\w+",
        only="0.8.1..")._replace(words=4),
    _symbol("HloVerifier::vtable", DATA, "hlo", "_ZTVN3xla11HloVerifierE"),
    _symbol("HloVerifier::name", PLAIN, "hlo", "_ZNK3xla11HloVerifier4nameEv"),
    _symbol("TargetVerifierMetadata()", PLAIN, "hlo",
        "_ZN3xla22TargetVerifierMetadataC2EONS_15HloVerifierOptsE"),
    _symbol("DefaultVerifierMetadata::vtable", DATA, "hlo", "_ZTVN3xla23DefaultVerifierMetadataE"),
    _symbol("HloPassPipeline::name", PLAIN, "trace", "_ZNK3xla15HloPassPipeline4nameEv"),
    _symbol("HloPassPipeline()", PLAIN, "passes",
        rf"_ZN3xla15HloPassPipelineC2E{_VIEW}\w+CompilationStatsE",
        r"_ZN3xla15HloPassPipelineC2ERK\w+basic_stringI\w+CompilationStatsE"),
    _symbol("ShouldProcess", PLAIN | WRAPPED, "passes",
        "_ZN3xla17MultiModuleDriver13ShouldProcessERKNS_9HloModuleE", only="0.10.1.."),
    _symbol("AllGatherCombiner()", PLAIN, "tool-passes",
        "_ZN3xla17AllGatherCombinerC2E(ll|xx)bbb", only="cpu:0.12.2.."),
    _symbol("AllReduceCombiner()", PLAIN, "tool-passes",
        "_ZN3xla17AllReduceCombinerC2E(ll|xx)", only="cpu:0.7.2.."),
    _symbol("ReduceScatterCombiner()", PLAIN, "tool-passes",
        "_ZN3xla21ReduceScatterCombinerC2E(ll|xx)bb", only="cpu:none"),
    _symbol("AnnotateHostComputeOffload::vtable", DATA, "tool-passes",
        "_ZTVN3xla26AnnotateHostComputeOffloadE", only="cpu:none gpu:0.7.2.."),
    _symbol("HostOffloadingLayoutAnalysis::vtable", DATA, "tool-passes",
        "_ZTVN3xla28HostOffloadingLayoutAnalysisE", only="cpu:none gpu:0.7.2.."),
    _symbol("CudnnScaledDotRewriter::vtable", DATA, "cuda:tool-passes",
        "_ZTVN3xla3gpu22CudnnScaledDotRewriterE", only="cpu:none cuda:0.12.2.. rocm:none"),
    _symbol("HloModuleSplitter::vtable", DATA, "tool-passes",
        "_ZTVN3xla17HloModuleSplitterE", only="0.10.1.."),
    _symbol("ConvertAsyncCollectivesToSync::vtable", DATA, "tool-passes",
        "_ZTVN3xla29ConvertAsyncCollectivesToSyncE", only="cpu:none"),
    _symbol("ReorderConvertReduceAdd::vtable", DATA, "tool-passes",
        "_ZTVN3xla23ReorderConvertReduceAddE", only="cpu:none"),
    _symbol("ReorderReduceTranspose::vtable", DATA, "tool-passes",
        "_ZTVN3xla22ReorderReduceTransposeE", only="cpu:none"),
    _symbol("SetAndSanitizeName", PLAIN, "test-passes",
        rf"_ZN3xla14HloInstruction18SetAndSanitizeNameE{_VIEW}\w+"),
    _symbol("HloModule::set_schedule", OBJECT, "scheduling",
        "_ZN3xla9HloModule12set_scheduleENS_11HloScheduleE"),
    _symbol("HloSchedule::Verify", OBJECT | WRAPPED, "scheduling",
        "_ZNK3xla11HloSchedule6VerifyEv"),
    _symbol("HloSchedule::Update", OBJECT, "scheduling",
        r"_ZN3xla11HloSchedule6UpdateERKN4absl\w+"),
    _symbol("ScheduleModule", OBJECT | WRAPPED, "scheduling",
        r"_ZN3xla14ScheduleModuleE(PK|P)NS_9HloModuleERKNS_24ModuleScheduler\w+"),
    _symbol("ScheduleGpuModule", OBJECT | WRAPPED, "gpu:scheduling",
        r"_ZN3xla3gpu17ScheduleGpuModuleEPNS_9HloModuleEl\w+"),

    # Custom calls.
    _symbol("GetXlaFfiApi", PLAIN, "custom-calls", "_ZN3xla3ffi12GetXlaFfiApiEv"),
    _symbol("TargetRegistry::Global", PLAIN, "custom-calls",
        "_ZN3xla24CustomCallTargetRegistry6GlobalEv"),
    _symbol("TargetRegistry::Lookup", PLAIN, "custom-calls",
        r"_ZNK3xla24CustomCallTargetRegistry6LookupERK\w+"),
    _symbol("TargetRegistry::Register", PLAIN, "custom-calls",
        r"_ZN3xla24CustomCallTargetRegistry8RegisterERK\w+Pv\w+"),
    _symbol("RegisterCustomCallPartitioner", PLAIN, "custom-calls custom-partitioning",
        rf"_ZN3xla29RegisterCustomCallPartitionerE{_VIEW}\w+"),
    _symbol("CustomCallBatchPartitioner::vtable", DATA, "custom-calls",
        "_ZTVN3xla26CustomCallBatchPartitionerE"),
    _symbol("CreateCApiCustomCallPartitioner", OBJECT, "custom-partitioning",
        "_ZN3jax31CreateCApiCustomCallPartitionerEP35JAX_CustomCallPartitioner_Callbacks"),
    _symbol("DynamicLibrary::getAddressOfSymbol", PLAIN | WRAPPED, "mosaic",
        "_ZN4llvm3sys14DynamicLibrary18getAddressOfSymbolEPKc"),

    # Buffer assignment.
    _symbol("BufferAssigner::Run", OBJECT | WRAPPED, "hlo-backend passes",
        r"_ZN3xla14BufferAssigner3RunEPKNS_9HloModuleE\w+HloOrdering\w+BufferValue\w+9AliasInfo\w+"),
    _symbol("BufferAssignment::ToString", OBJECT, "cpu:buffer-assignment saved-buffers",
        f"_ZNK3xla16BufferAssignment8ToString{_TAG}Ev", only="gpu:..0.10.2"),
    _symbol("BufferAssignment::ToVerboseString", OBJECT, "gpu:buffer-assignment",
        f"_ZNK3xla16BufferAssignment15ToVerboseString{_TAG}EPKNS_9AliasInfoEm"),
    _symbol("BufferAssignment::ToProto", OBJECT, "stats", "_ZNK3xla16BufferAssignment7ToProtoEv"),
    _symbol("BufferAssignmentProto()", PLAIN, "saved-buffers",
        "_ZN3xla21BufferAssignmentProtoC2EPN6google8protobuf5ArenaE", only="gpu:..0.10.2"),
    _symbol("BufferAssignment::FromProto", OBJECT, "saved-buffers",
        r"_ZN3xla16BufferAssignment9FromProtoERKNS_21BufferAssignmentProtoEPKNS_9HloModuleE"
        r"\w+BufferValue\w+9AliasInfoE", only="gpu:..0.10.2"),
    _symbol("HloLiveRange::Run", OBJECT | WRAPPED, "lifetimes",
        r"_ZN3xla12HloLiveRange3RunERKNS_11HloScheduleERKNS_16HloAliasAnalysisE"
        r"PKNS_14HloComputationEb\w*"),
    _symbol("HloLiveRange::ToString", OBJECT, "lifetimes",
        f"_ZNK3xla12HloLiveRange8ToString{_TAG}Ev"),

    # Executables.
    _symbol("~CompileOptions", PLAIN, "gpu:executable", "_ZN3xla8Compiler14CompileOptionsD2Ev"),
    _symbol("CpuCompiler::Export", OBJECT, "cpu:executable",
        "_ZN3xla3cpu11CpuCompiler6ExportEPNS_10ExecutableE",
        "_ZNK3xla3cpu11CpuCompiler6ExportEPNS_10ExecutableE"),
    _symbol("CpuCompiler::Serialize", OBJECT, "cpu:executable",
        f"_ZNK3xla3cpu23CpuAotCompilationResult17SerializeAsString{_TAG}Ev"),
    _symbol("GpuCompiler::Export", OBJECT, "gpu:executable",
        "_ZN3xla3gpu11GpuCompiler6ExportEPNS_10ExecutableE", releases="0.8.2.."),
    _symbol("GpuCompiler::Serialize", OBJECT, "gpu:executable",
        f"_ZNK3xla3gpu23GpuAotCompilationResult17SerializeAsString{_TAG}Ev", releases="0.8.2.."),
    _symbol("GpuExecutable::ToProto", OBJECT, "gpu:kernels",
        "_ZNK3xla3gpu13GpuExecutable7ToProtoEv", releases="0.8.1.."),
    _symbol("GpuCompiler::Load", OBJECT, "gpu:saved-hlo gpu:kernels",
        r"_ZN3xla3gpu11GpuCompiler24LoadAotCompilationResultERK\w+"),
    _symbol("ReadSplitProto", OBJECT | WRAPPED, "gpu:saved-hlo gpu:kernels",
        r"_ZN3xla14ReadSplitProtoE\w+Reader\w+Message\w*", releases="0.9.0.."),
    _symbol("GpuExecutable::Create", OBJECT | WRAPPED, "gpu:thunks",
        "_ZN3xla3gpu13GpuExecutable6CreateENS1_6ParamsE"),
    _symbol("ThunkExecutor()", PLAIN | WRAPPED, "gpu:thunks",
        "_ZN3xla3gpu13ThunkExecutorC2ENS0_13ThunkSequenceE", releases="0.9.2.."),
    _symbol("ThunkSequence::ToString", OBJECT, "gpu:thunks",
        f"_ZNK3xla3gpu13ThunkSequence8ToString{_TAG}Ei", releases="0.9.2.."),
    _symbol("SubProcess::Communicate", PLAIN | WRAPPED, "spills",
        r"_ZN3tsl10SubProcess11CommunicateEPK\w+"),

    # The cost model.
    _symbol("HloCostAnalysis()", PLAIN, "flops",
        r"_ZN3xla15HloCostAnalysisC2E\w+8functionI\w+Properties\w+"),
    _symbol("HloCostAnalysis::Postprocess", OBJECT, "flops",
        "_ZN3xla15HloCostAnalysis11PostprocessEPKNS_14HloInstructionE"),
    _symbol("GpuHloCostAnalysis::Nested", OBJECT, "gpu:flops",
        "_ZN3xla3gpu18GpuHloCostAnalysis24CreateNestedCostAnalysisEv"),
    _symbol("CpuCompiler::ShapeSize", OBJECT, "cpu:flops",
        "_ZNK3xla3cpu11CpuCompiler22ShapeSizeBytesFunctionEv"),
    _symbol("GpuCompiler::ShapeSize", OBJECT, "gpu:flops",
        "_ZNK3xla3gpu11GpuCompiler22ShapeSizeBytesFunctionEv"),
    _symbol("HloComputation::Accept", OBJECT, "flops",
        r"_ZNK3xla14HloComputation6AcceptIPKNS_14HloInstructionEEE\w+"),

    # The graph viewer.
    _symbol("HloInstruction::ToString", OBJECT, "test-passes html",
        f"_ZNK3xla14HloInstruction8ToString{_TAG}Ev"),
    _symbol("HloDotDumper::Dump", OBJECT | WRAPPED, "html",
        f"_ZN3xla12_GLOBAL__N_112HloDotDumper4Dump{_TAG}Ev"),
    _symbol("RegisterFusionState", PLAIN, "html",
        rf"_ZN3xla19RegisterFusionStateERKNS_14HloComputationE{_VIEW}\w+"),
    _symbol("WrapFusionExplorer", OBJECT, "html",
        f"_ZN3xla18WrapFusionExplorer{_TAG}ERKNS_14HloComputationE"),

    # LLVM.
    _symbol("raw_svector_ostream()", PLAIN, "llvm asm ptx stablehlo mlir triton",
        "_ZN4llvm19raw_svector_ostreamC2ERNS_15SmallVectorImplIcEE"),
    _symbol("Module::print", PLAIN, "llvm asm ptx",
        "_ZNK4llvm6Module5printERNS_11raw_ostreamEPNS_24AssemblyAnnotationWriterEbb"),
    _symbol("LLVMContext()", PLAIN, "gpu:llvm asm",
        "_ZN4llvm11LLVMContextC2E(v|PKNS_2cl21LibraryOptionsContextE)"),
    _symbol("parseIR", OBJECT, "gpu:llvm asm",
        r"_ZN4llvm7parseIRENS_15MemoryBufferRefERNS_12SMDiagnosticERNS_11LLVMContextE"
        r"NS_15ParserCallbacksE\w*", releases="cpu:0.9.1.."),
    _symbol("Linker()", PLAIN, "gpu:llvm", "_ZN4llvm6LinkerC2ERNS_6ModuleE"),
    _symbol("Linker::linkInModule", PLAIN, "gpu:llvm", r"_ZN4llvm6Linker12linkInModuleE\w+"),
    _symbol("PassManager()", PLAIN, "asm", "_ZN4llvm6legacy11PassManagerC2Ev"),
    _symbol("~PassManager", PLAIN, "asm", "_ZN4llvm6legacy11PassManagerD2Ev"),
    _symbol("PassManager::run", PLAIN, "asm", "_ZN4llvm6legacy11PassManager3runERNS_6ModuleE"),
    _symbol("addPassesToEmitFile", PLAIN | WRAPPED, "asm",
        "_ZN4llvm24CodeGenTargetMachineImpl19addPassesToEmitFileERNS_6legacy15PassManagerBaseE"
        "RNS_17raw_pwrite_streamEPS4_NS_15CodeGenFileTypeEbPNS_28MachineModuleInfoWrapperPassE"),
    # The CPU compiler, which the GPU plugins hold too.
    _symbol("CpuCompiler()", PLAIN, "cpu:hlo cpu-passes",
        "_ZN3xla3cpu11CpuCompilerC2Ev", releases="cuda:0.7.2.. rocm:0.9.1.."),
    _symbol("CpuCompiler::RunHloPasses", OBJECT, "cpu:hlo cpu-passes",
        rf"_ZN3xla3cpu11CpuCompiler12RunHloPassesE{_MODULE_PTR}\w+",
        releases="cuda:0.7.2.. rocm:0.9.1.."),
    _symbol("CpuCompiler::RunBackend", OBJECT, f"{_backend('cpu')} cpu:passes cpu-passes",
        rf"_ZN3xla3cpu11CpuCompiler10RunBackendE{_MODULE_PTR}\w+",
        releases="cuda:0.7.2.. rocm:0.9.1.."),
    _symbol("TargetMachineOptions(flags)", PLAIN | REPLACED, "cpu:hlo cpu-passes",
        "_ZN3xla3cpu20TargetMachineOptionsC2ERKNS_12DebugOptionsE", only="0.8.2.."),
    _symbol("TargetMachineOptions(names)", PLAIN, "cpu:hlo cpu-passes",
        rf"_ZN3xla3cpu20TargetMachineOptionsC2E{_VIEW}\w+", only="0.8.2.."),
    _symbol("NumSchedulableCPUs", PLAIN | REPLACED, "cpu:hlo cpu-passes",
        "_ZN3tsl4port18NumSchedulableCPUsEv"),
    _symbol("JitCompiler::AddModule", OBJECT | WRAPPED, "cpu:llvm",
        "_ZN3xla3cpu11JitCompiler9AddModuleEN4llvm3orc16ThreadSafeModuleEm"),
    _symbol("JitCompiler::Compile", OBJECT | WRAPPED, "cpu:llvm",
        r"_ZNO3xla3cpu11JitCompiler7CompileEN4absl\w+"),
    _symbol("IrCompiler::EmitMachineCode", OBJECT | WRAPPED, "cpu:llvm cpu:asm",
        r"_ZNK3xla3cpu10IrCompiler15EmitMachineCodeERN4llvm6ModuleEP\w+TargetMachineE"),

    # Running a module.
    # The second form is that of 0.11.2 alone.
    _symbol("HloEvaluator()", PLAIN, "run",
        r"_ZN3xla12HloEvaluatorC2E[lx](b\w+10shared_ptrINS0_19SpecializationCacheEEE?)?",
        "_ZN3xla12HloEvaluatorC2E[lx]bb"),
    _symbol("HloEvaluator::Evaluate", OBJECT, "run",
        r"_ZN3xla12HloEvaluator8EvaluateERKNS_14HloComputationEN4absl\w+SpanIKPKNS_7LiteralEEE"),
    _symbol("~HloEvaluator", PLAIN, "run", "_ZN3xla12HloEvaluatorD2Ev"),
    _symbol("~LiteralProto", PLAIN, "run", "_ZN3xla12LiteralProtoD2Ev"),
    _symbol("LiteralProto()", PLAIN, "run", "_ZN3xla12LiteralProtoC2EPN6google8protobuf5ArenaE"),
    _symbol("Literal::FromProto", OBJECT, "run",
        "_ZN3xla18MutableLiteralBase15CreateFromProtoERKNS_12LiteralProtoEb"),
    _symbol("Literal::ToProto", OBJECT, "run", "_ZNK3xla11LiteralBase7ToProtoEv"),
    _symbol("Literal::vtable", DATA, "run", "_ZTVN3xla7LiteralE"),
    _symbol("~Literal", PLAIN, "run", "_ZN3xla7LiteralD2Ev"),
    _symbol("CreateConstantAllocations", OBJECT | WRAPPED, "run",
        "_ZN3xla3cpu25CreateConstantAllocationsERKNS_16BufferAssignmentE"),
    _symbol("ConstantAllocation::AsDeviceAddress", OBJECT, "run",
        "_ZNK3xla3cpu18ConstantAllocation(15AsDeviceAddress|18AsDeviceMemoryBase)Ev"),
    _symbol("CpuExecutable::ExecuteThunks", OBJECT, "run",
        r"_ZN3xla3cpu13CpuExecutable13ExecuteThunksEPKNS_20ExecutableRunOptionsEN4absl"
        r"\w+SpanIKNS_\d+MaybeOwningDevice(Address|Memory)EEE"),
    _symbol("set_intra_op_thread_pool", PLAIN, "run",
        r"_ZN3xla20ExecutableRunOptions24set_intra_op_thread_poolEPK\w+"),
    _symbol("Env::Default", PLAIN, "run", "_ZN3tsl3Env7DefaultEv"),
    _symbol("ThreadPool()", PLAIN, "run",
        r"_ZN3tsl6thread10ThreadPoolC2EPNS_3EnvERKNSt\w+basic_string\w+EEEi"),
    _symbol("AsEigenThreadPool", PLAIN, "run", "_ZNK3tsl6thread10ThreadPool17AsEigenThreadPoolEv"),
    _symbol("ShapePartitionAssigner::Run", OBJECT | WRAPPED, "run",
        "_ZN3xla22ShapePartitionAssigner3RunE[lx]"),
    _symbol("ScopedFlushDenormal()", PLAIN, "run", "_ZN3tsl4port19ScopedFlushDenormalC2Ev"),
    _symbol("DeviceAssignmentProto()", PLAIN, "run-devices",
        "_ZN3xla21DeviceAssignmentProtoC2EPN6google8protobuf5ArenaE"),
    _symbol("DeviceAssignment::Deserialize", OBJECT, "run-devices",
        "_ZN3xla16DeviceAssignment11DeserializeERKNS_21DeviceAssignmentProtoE"),
    _symbol("set_device_assignment", PLAIN, "run-devices",
        r"_ZN3xla20ExecutableRunOptions21set_device_assignmentEPKNS_16DeviceAssignmentE"
        r"(\w+8optionalINS_15LogicalDeviceIdEEE)?"),
    _symbol("set_device_ordinal", PLAIN, "run-devices",
        "_ZN3xla20ExecutableRunOptions18set_device_ordinalEi"),

    # The GPU compilers.
    _symbol("Compiler::GetForPlatform", OBJECT, "gpu:hlo",
        r"_ZN3xla8Compiler14GetForPlatformE(Pv|PKN\w+Platform6?IdInfoE)", only="0.9.0.."),
    _symbol("GpuCompiler::RunHloPasses", OBJECT, "gpu:hlo",
        rf"_ZN3xla3gpu11GpuCompiler12RunHloPassesE{_MODULE_PTR}\w+"),
    _symbol("GpuCompiler::RunBackend", OBJECT, f"{_backend('gpu')} gpu:passes",
        rf"_ZN3xla3gpu11GpuCompiler10RunBackendE{_MODULE_PTR}\w+"),
    # Later releases have a flag for this.
    _symbol("InferGpuTopology", OBJECT | WRAPPED, "gpu:devices",
        r"_ZN3xla3gpu12_GLOBAL__N_116InferGpuTopologyERKNS_15HloModuleConfigE\w+",
        only="cpu:none gpu:0.10.0..0.11.2"),
    _symbol("NativeEmitter::ApplyConfig", OBJECT | WRAPPED, "gpu:hlo",
        r"_ZN3xla3gpu20NativeEmitterBackend11ApplyConfigERNS_14HloInstructionE\w+",
        only="cpu:none cuda:0.9.0.. rocm:0.9.1.."),
    _symbol("LinearizeCollectives", OBJECT | WRAPPED, "gpu:devices",
        r"_ZN3xla3gpu11GpuCompiler37RunCollectiveScheduleLinearizerPassesEPNS_9HloModuleE"
        r"PN15stream_executor14StreamExecutorE\w*", only="cpu:none gpu:0.9.0.."),
    # These work out a chip's rates as for a real device.
    _symbol("GpuDeviceInfoProto()", PLAIN, "gpu:hlo",
        "_ZN15stream_executor18GpuDeviceInfoProtoC2EPN6google8protobuf5ArenaE",
        only=_FILLS_UNITS),
    _symbol("DeviceDescription::FromProto", OBJECT, "gpu:hlo",
        "_ZN15stream_executor17DeviceDescription9FromProtoERKNS_18GpuDeviceInfoProtoE",
        only=_FILLS_UNITS),
    _symbol("DeviceDescription::ToProto", OBJECT, "gpu:hlo",
        "_ZNK15stream_executor17DeviceDescription(7ToProto|10ToGpuProto)Ev",
        only=_FILLS_UNITS),
    _symbol("GpuComputeCapabilityProto()", PLAIN, "gpu:hlo",
        "_ZN15stream_executor25GpuComputeCapabilityProtoC2EPN6google8protobuf5ArenaE",
        only=_FILLS_UNITS),
    _symbol("GpuComputeCapability::FromProto", OBJECT, "gpu:hlo",
        "_ZN15stream_executor20GpuComputeCapability9FromProtoERKNS_25GpuComputeCapabilityProtoE",
        only=_FILLS_UNITS),
    _symbol("GetFpusPerCore", PLAIN, "gpu:hlo",
        "_ZN15stream_executor3gpu14GetFpusPerCoreERKNS_20GpuComputeCapabilityE",
        "_ZN15stream_executor3gpu14GetFpusPerCoreENS_21CudaComputeCapabilityE",
        only=_FILLS_UNITS),
    _symbol("FillExecutionUnitDesc", PLAIN, "gpu:hlo",
        "_ZN15stream_executor3gpu21FillExecutionUnitDescERKNS_20GpuComputeCapabilityEf"
        "RNS_17DeviceDescriptionE",
        "_ZN15stream_executor3gpu21FillExecutionUnitDescENS_21CudaComputeCapabilityEf"
        "RNS_17DeviceDescriptionE",
        only=_FILLS_UNITS),
    # Only scripts/generate_gpu_targets.py reads these.
    _symbol("GPU specification", FAMILY, "",
        r"_ZN12_GLOBAL__N_1\w+_specs_(\w+)_txtpbE", only="cpu:none gpu:0.12.0.."),

    # The CUDA compiler.
    _symbol("Cuda::PlatformId", DATA, "cuda:hlo", "_ZN15stream_executor4cuda15kCudaPlatformIdE"),
    _symbol("Cuda::GetRuntimeAbiVersion", OBJECT, "cuda:hlo",
        "_ZNK15stream_executor3gpu12CudaPlatform20GetRuntimeAbiVersionEv", only="cuda:0.10.2.."),
    _symbol("Cudnn::IsSupported", PLAIN, "cuda:hlo",
        "_ZN3xla3gpu12CudnnBackend11IsSupportedERKNS_14HloInstructionE", only="0.9.0.."),
    _symbol("Cuda::VisibleDeviceCount", PLAIN | REPLACED, "cuda:hlo",
        "_ZNK15stream_executor3gpu12CudaPlatform18VisibleDeviceCountEv"),
    _symbol("Cuda::FindExisting", OBJECT | REPLACED, "cuda:hlo",
        "_ZN15stream_executor3gpu12CudaPlatform12FindExistingEi"),
    # On AArch64 FindExisting is too short for a jump, and is reached through this.
    _symbol("Cuda::vtable", DATA, "cuda:hlo" if MACHINE == "aarch64" else "",
        "_ZTVN15stream_executor3gpu12CudaPlatformE"),
    _symbol("Cuda::CompileTargetBinary", OBJECT | WRAPPED, "cuda:llvm ptx",
        f"_ZN3xla3gpu13NVPTXCompiler{_COMPILE_BINARY}"),
    _symbol("CompileToPtx", OBJECT | WRAPPED, "cuda:llvm",
        rf"_ZN3xla3gpu5nvptx12CompileToPtx{_TAG}EPN4llvm6ModuleE\w+"),
    _symbol("GetDsoHandle", OBJECT | REPLACED, "cuda:hlo",
        r"_ZN3tsl8internal12_GLOBAL__N_112GetDsoHandleE\w+"),
    # Without this, XLA warns of each compile that it changes.
    _symbol("CubScratchSizes::CreateFromProto", OBJECT | WRAPPED, "",
        r"_ZN3xla3gpu30CubScratchSizeDevicelessLookup15CreateFromProtoENS0_25Cub\w+TableE",
        only="cpu:none gpu:0.10.2..0.12.1"),
    # These two only save a warm parent's children some time.
    _symbol("GetToolVersion", OBJECT, "", rf"_ZN15stream_executor14GetToolVersionE{_VIEW}\w+"),
    _symbol("HloOpProfiles::Singleton", PLAIN, "", "_ZN3xla3gpu13HloOpProfiles9SingletonEv"),

    # The ROCm compiler.
    _symbol("Rocm::PlatformId", DATA, "rocm:hlo", "_ZN15stream_executor4rocm15kROCmPlatformIdE"),
    _symbol("Rocm::VisibleDeviceCount", PLAIN | REPLACED, "rocm:hlo",
        "_ZNK15stream_executor3gpu12ROCmPlatform18VisibleDeviceCountEv"),
    _symbol("Rocm::FindExisting", OBJECT | REPLACED, "rocm:hlo",
        "_ZN15stream_executor3gpu12ROCmPlatform12FindExistingEi"),
    _symbol("Rocm::CompileTargetBinary", OBJECT | WRAPPED, "rocm:llvm rocm:asm",
        f"_ZN3xla3gpu14AMDGPUCompiler{_COMPILE_BINARY}"),
    _symbol("MIOpen::IsSupported", PLAIN, "rocm:hlo",
        "_ZN3xla3gpu13MIOpenBackend11IsSupportedERKNS_14HloInstructionE", only="0.9.1.."),
    _symbol("Rocm::hash", PLAIN | WRAPPED, _backend("rocm"),
        "_ZN3xla3gpu12_GLOBAL__N_114sha256_ostream10write_implEPKcm", releases="0.10.0.."),

    # What older.py builds its stand-ins from.
    _symbol("tsl log level", DATA, "cuda:hlo",
        "_ZZN3tsl8internal10LogMessageD1EvE13min_log_level", only="cuda:..0.7.1"),
    _symbol("tsl log level guard", DATA, "cuda:hlo",
        "_ZGVZN3tsl8internal10LogMessageD1EvE13min_log_level", only="cuda:..0.7.1"),
    _symbol("NVPTXCompiler()", PLAIN, "cuda:hlo", "_ZN3xla3gpu13NVPTXCompilerC2Ev", only="..0.8.3"),
    _symbol("HloModule::ToProto()", OBJECT, "protos devices stats",
        "_ZNK3xla9HloModule7ToProtoEv", only="..0.9.0.1"),
    _symbol("HloPassPipeline::vtable", DATA, "hlo", "_ZTVN3xla15HloPassPipelineE", only="..0.8.0"),
    _symbol("HloPassPipeline::Run", OBJECT | WRAPPED, "hlo",
        r"_ZN3xla15HloPassPipeline3RunEPNS_9HloModuleERKN4absl\w+", only="..0.8.0"),
    _symbol("EngineBuilder::selectTarget", PLAIN | WRAPPED, "cpu:hlo cpu-passes",
        r"_ZN4llvm13EngineBuilder12selectTargetERKNS_6TripleENS_9StringRefES4_RKNS_15Small\w+",
        only="cpu:..0.8.1 cuda:0.7.2..0.8.1 rocm:none"),
)
# fmt: on

SYMBOLS = {each.name: each for each in _RECORDS}
