"""Every private symbol that we use, as a pattern over its mangled name.

A pattern must match a whole mangled name. It spells out the leading parameters, so that a
release which changes them is refused instead of being called wrongly. An int64_t is `l` on Linux
and `x` on macOS.
"""

_TAG = "(B5cxx11)?"  # libstdc++ marks functions that return a std::string.
_VIEW = r"(NSt3__\w+|St)17basic_string_view"
_MODULE_PTR = r"(NSt3__\w+|St)10unique_ptrINS_9HloModuleE"
_COMPILE_BINARY = r"19CompileTargetBinaryERKNS_15HloModuleConfigEPN4llvm6Module\w+"

PATTERNS = {
    # An exported function, whose address tells where the library was loaded.
    "anchor.jaxlib": "Wrapped_PyInit__jax",
    "anchor.plugin": "GetPjrtApi",
    "libstdc++": "_ZNK3xla9HloModule8ToStringB5cxx11Ev",
    # Thread-local, so their addresses are offsets.
    "hash seed": r"_ZZN4absl\w+(8NextSeed|17NextHashTableSeed)EvE4seed",
    "hash seed guard": r"_ZGVZN4absl\w+(8NextSeed|17NextHashTableSeed)EvE4seed",
    # Logging and flags.
    "InitializeLog": r"_ZN4absl\w+13InitializeLogEv",
    "SetMinLogLevel": r"_ZN4absl\w+14SetMinLogLevelENS\w+",
    "SetStderrThreshold": r"_ZN4absl\w+18SetStderrThresholdENS\w+",
    "UpdateGlobalVLogLevel": r"_ZN4absl\w+21UpdateGlobalVLogLevelEi",
    "PrependVModule": rf"_ZN4absl\w+14PrependVModuleE{_VIEW}\w+i",
    "Flags::Parse": r"_ZN3tsl5Flags5ParseEPiPPcN4absl\w+",
    "Flags::Usage": rf"_ZN3tsl5Flags5Usage{_TAG}E{_VIEW}\w+",
    "flag_values": "_ZN3xlaL11flag_valuesE",
    "GetDebugOptionsFromFlags": "_ZN3xla24GetDebugOptionsFromFlagsEv",
    "DebugOptions::vtable": "_ZTVN3xla12DebugOptionsE",
    "DebugOptions::CopyFrom": "_ZN3xla12DebugOptions8CopyFromERKS0_",
    # Protocol buffers.
    "ParseFromArray": "_ZN6google8protobuf11MessageLite14ParseFromArrayEPKvi",
    "SerializeAsString": f"_ZNK6google8protobuf11MessageLite17SerializeAsString{_TAG}Ev",
    "PrintToString": r"_ZN6google8protobuf10TextFormat13PrintToStringERKNS0_7MessageEP\w+",
    "generated_pool": "_ZN6google8protobuf14DescriptorPool14generated_poolEv",
    "FindFileByName": rf"_ZNK6google8protobuf14DescriptorPool14FindFileByNameE{_VIEW}\w+",
    "FileDescriptor::CopyTo": r"_ZNK6google8protobuf14FileDescriptor6CopyToEP\w+",
    "FileDescriptorProto()": "_ZN6google8protobuf19FileDescriptorProtoC2EPNS0_5ArenaE",
    "HloModuleProto()": "_ZN3xla14HloModuleProtoC2EPN6google8protobuf5ArenaE",
    "HloModuleConfigProto()": "_ZN3xla20HloModuleConfigProtoC2EPN6google8protobuf5ArenaE",
    "BufferAssignmentProto()": "_ZN3xla21BufferAssignmentProtoC2EPN6google8protobuf5ArenaE",
    # Modules.
    "HloModuleConfig(copy)": "_ZN3xla15HloModuleConfigC2ERKS0_",
    "HloModuleConfig::ToProto": "_ZNK3xla15HloModuleConfig7ToProtoEv",
    "HloModuleConfig::CreateFromProto": r"_ZN3xla15HloModuleConfig15CreateFromProtoERK\w+",
    "HloModule::mutable_config": "_ZN3xla9HloModule14mutable_configEv",
    "HloModule::Clone": r"_ZNK3xla9HloModule5CloneERK(?!\w+CloneContext)\w+optional\w+",
    "HloModule::set_schedule": "_ZN3xla9HloModule12set_scheduleENS_11HloScheduleE",
    "HloModuleConfig()": "_ZN3xla15HloModuleConfigC2Ev",
    "ParseAndReturnUnverifiedModule": (
        rf"_ZN3xla30ParseAndReturnUnverifiedModuleE{_VIEW}\w+HloModuleConfig\w+HloParserOptionsE"
    ),
    "CreateModuleConfigFromProto": (
        r"_ZN3xla9HloModule27CreateModuleConfigFromProtoERKNS_14HloModuleProtoE"
        r"RKNS_12DebugOptionsEPKNS_16ExecutionOptionsE"
    ),
    "HloModule::CreateFromProto": (
        r"_ZN3xla9HloModule15CreateFromProtoERKNS_14HloModuleProtoERKNS_15HloModuleConfigEb"
        r"\w+CompilationEnvironments\w+bPNS_21BufferAssignmentProtoE"
    ),
    "HloModule::ToString": f"_ZNK3xla9HloModule8ToString{_TAG}Ev",
    "HloModule::ToProto": "_ZNK3xla9HloModule7ToProtoEPNS_14HloModuleProtoENS_15HloProtoOptionsE",
    "DumpHloModuleIfEnabled": (
        rf"_ZN3xla22DumpHloModuleIfEnabled{_TAG}ERKNS_9HloModuleE{_VIEW}\w+DebugOptionsE"
    ),
    "DumpingEnabledForHloModule": rf"_ZN3xla26DumpingEnabledForHloModuleE{_VIEW}\w+DebugOptionsE",
    # StableHLO.
    "MLIRContext()": "_ZN4mlir11MLIRContextC2ENS0_9ThreadingE",
    "ParseMlirModuleString": rf"_ZN3xla21ParseMlirModuleStringE{_VIEW}\w+MLIRContextE",
    "OpPrintingFlags()": "_ZN4mlir15OpPrintingFlagsC2Ev",
    "OpPrintingFlags::enableDebugInfo": "_ZN4mlir15OpPrintingFlags15enableDebugInfoEbb",
    "OpPrintingFlags::elideLargeElementsAttrs": (
        "_ZN4mlir15OpPrintingFlags23elideLargeElementsAttrsE[lx]"
    ),
    "Operation::print": "_ZN4mlir9Operation5printERN4llvm11raw_ostreamERKNS_15OpPrintingFlagsE",
    "ExecutableBuildOptionsProto()": (
        "_ZN3xla27ExecutableBuildOptionsProtoC2EPN6google8protobuf5ArenaE"
    ),
    "ExecutableBuildOptionsFromProto": r"_ZN3xla31ExecutableBuildOptionsFromProtoERK\w+ProtoE",
    "chlo options: CPU": "_ZN4mlir4mhlo32getCpuChloToHighLevelMhloOptionsEv",
    "chlo options: GPU": "_ZN4mlir4mhlo32getGpuChloToHighLevelMhloOptionsEv",
    "chlo options: default": "_ZN4mlir4mhlo36getDefaultChloToHighLevelMhloOptionsEv",
    "MlirToXlaComputation": (
        r"_ZN3xla20MlirToXlaComputationEN4mlir8ModuleOpERNS_14XlaComputationEbb"
        r"PNS_22ExecutableBuildOptionsE(RK\w+HighLevelMhloPassOptionsE)?"
    ),
    # Passes.
    "HloPassInterface::Run": r"_ZN3xla16HloPassInterface3RunEPNS_9HloModuleERKN4absl\w+",
    "HloVerifier::vtable": "_ZTVN3xla11HloVerifierE",
    "HloVerifier::name": "_ZNK3xla11HloVerifier4nameEv",
    "TargetVerifierMetadata()": "_ZN3xla22TargetVerifierMetadataC2EONS_15HloVerifierOptsE",
    "DefaultVerifierMetadata::vtable": "_ZTVN3xla23DefaultVerifierMetadataE",
    "HloPassPipeline::name": "_ZNK3xla15HloPassPipeline4nameEv",
    "HloPassPipeline(string)": r"_ZN3xla15HloPassPipelineC2ERK\w+basic_stringI\w+CompilationStatsE",
    "HloPassPipeline(view)": rf"_ZN3xla15HloPassPipelineC2E{_VIEW}\w+CompilationStatsE",
    "AllGatherCombiner()": "_ZN3xla17AllGatherCombinerC2E(ll|xx)bbb",
    "AllReduceCombiner()": "_ZN3xla17AllReduceCombinerC2E(ll|xx)",
    "ConvertAsyncCollectivesToSync::vtable": "_ZTVN3xla29ConvertAsyncCollectivesToSyncE",
    "ReorderConvertReduceAdd::vtable": "_ZTVN3xla23ReorderConvertReduceAddE",
    "ReorderReduceTranspose::vtable": "_ZTVN3xla22ReorderReduceTransposeE",
    "HloSchedule::Verify": "_ZNK3xla11HloSchedule6VerifyEv",
    "HloSchedule::Update": r"_ZN3xla11HloSchedule6UpdateERKN4absl\w+",
    "ShouldProcess": "_ZN3xla17MultiModuleDriver13ShouldProcessERKNS_9HloModuleE",
    "ScheduleModule": r"_ZN3xla14ScheduleModuleE(PK|P)NS_9HloModuleERKNS_24ModuleScheduler\w+",
    "ScheduleGpuModule": r"_ZN3xla3gpu17ScheduleGpuModuleEPNS_9HloModuleEl\w+",
    # Custom calls.
    "GetXlaFfiApi": "_ZN3xla3ffi12GetXlaFfiApiEv",
    "ffi::FindHandler": rf"_ZN3xla3ffi11FindHandlerE{_VIEW}\w+",
    "XLA_FFI_Handler_Register": r"_ZN3xla3ffiL24XLA_FFI_Handler_RegisterEP\w+_Args",
    "TargetRegistry::Global": "_ZN3xla24CustomCallTargetRegistry6GlobalEv",
    "TargetRegistry::Lookup": r"_ZNK3xla24CustomCallTargetRegistry6LookupERK\w+",
    "TargetRegistry::Register": r"_ZN3xla24CustomCallTargetRegistry8RegisterERK\w+Pv\w+",
    "RegisterCustomCallPartitioner": rf"_ZN3xla29RegisterCustomCallPartitionerE{_VIEW}\w+",
    "CustomCallBatchPartitioner::vtable": "_ZTVN3xla26CustomCallBatchPartitionerE",
    # Executables.
    "~CompileOptions": "_ZN3xla8Compiler14CompileOptionsD2Ev",
    "CpuCompiler::Export": "_ZN3xla3cpu11CpuCompiler6ExportEPNS_10ExecutableE",
    "CpuCompiler::Serialize": f"_ZNK3xla3cpu23CpuAotCompilationResult17SerializeAsString{_TAG}Ev",
    "GpuCompiler::Export": "_ZN3xla3gpu11GpuCompiler6ExportEPNS_10ExecutableE",
    "GpuCompiler::Serialize": f"_ZNK3xla3gpu23GpuAotCompilationResult17SerializeAsString{_TAG}Ev",
    "GpuCompiler::Load": r"_ZN3xla3gpu11GpuCompiler24LoadAotCompilationResultERK\w+",
    "ReadSplitProto": r"_ZN3xla14ReadSplitProtoE\w+Reader\w+Message\w*",
    "GpuExecutable::Create": "_ZN3xla3gpu13GpuExecutable6CreateENS1_6ParamsE",
    "ThunkExecutor()": "_ZN3xla3gpu13ThunkExecutorC2ENS0_13ThunkSequenceE",
    "ThunkSequence::ToString": f"_ZNK3xla3gpu13ThunkSequence8ToString{_TAG}Ei",
    # Buffer assignment.
    "BufferAssignment::FromProto": (
        r"_ZN3xla16BufferAssignment9FromProtoERKNS_21BufferAssignmentProtoEPKNS_9HloModuleE"
        r"\w+BufferValue\w+9AliasInfoE"
    ),
    "BufferAssigner::Run": (
        r"_ZN3xla14BufferAssigner3RunEPKNS_9HloModuleE\w+HloOrdering\w+BufferValue\w+9AliasInfo\w+"
    ),
    "BufferAssignment::ToString": f"_ZNK3xla16BufferAssignment8ToString{_TAG}Ev",
    "BufferAssignment::ToVerboseString": (
        f"_ZNK3xla16BufferAssignment15ToVerboseString{_TAG}EPKNS_9AliasInfoEm"
    ),
    "BufferAssignment::ToProto": "_ZNK3xla16BufferAssignment7ToProtoEv",
    "HloLiveRange::Run": (
        r"_ZN3xla12HloLiveRange3RunERKNS_11HloScheduleERKNS_16HloAliasAnalysisE"
        r"PKNS_14HloComputationEb\w*"
    ),
    "HloLiveRange::ToString": f"_ZNK3xla12HloLiveRange8ToString{_TAG}Ev",
    # The cost model.
    "HloCostAnalysis()": r"_ZN3xla15HloCostAnalysisC2E\w+8functionI\w+Properties\w+",
    "GpuHloCostAnalysis::Nested": "_ZN3xla3gpu18GpuHloCostAnalysis24CreateNestedCostAnalysisEv",
    "CpuCompiler::ShapeSize": "_ZNK3xla3cpu11CpuCompiler22ShapeSizeBytesFunctionEv",
    "GpuCompiler::ShapeSize": "_ZNK3xla3gpu11GpuCompiler22ShapeSizeBytesFunctionEv",
    "HloComputation::Accept": r"_ZNK3xla14HloComputation6AcceptIPKNS_14HloInstructionEEE\w+",
    "HloCostAnalysis::Postprocess": "_ZN3xla15HloCostAnalysis11PostprocessEPKNS_14HloInstructionE",
    "SubProcess::Communicate": r"_ZN3tsl10SubProcess11CommunicateEPK\w+",
    # The graph viewer.
    "MakeComputationPostOrder": r"_ZNK3xla9HloModule24MakeComputationPostOrderERKN4absl\w+b",
    "MakeInstructionPostOrder": "_ZNK3xla14HloComputation24MakeInstructionPostOrderEv",
    "HloComputation::ToString": f"_ZNK3xla14HloComputation8ToString{_TAG}Ev",
    "HloInstruction::ToString": f"_ZNK3xla14HloInstruction8ToString{_TAG}Ev",
    "HloDotDumper::Dump": f"_ZN3xla12_GLOBAL__N_112HloDotDumper4Dump{_TAG}Ev",
    "RegisterFusionState": rf"_ZN3xla19RegisterFusionStateERKNS_14HloComputationE{_VIEW}\w+",
    "WrapFusionExplorer": f"_ZN3xla18WrapFusionExplorer{_TAG}ERKNS_14HloComputationE",
    # LLVM.
    "raw_string_ostream()": r"_ZN4llvm18raw_string_ostreamC2ER\w+",
    "Module::print": ("_ZNK4llvm6Module5printERNS_11raw_ostreamEPNS_24AssemblyAnnotationWriterEbb"),
    "LLVMContext()": "_ZN4llvm11LLVMContextC2E(v|PKNS_2cl21LibraryOptionsContextE)",
    "parseIR": (
        r"_ZN4llvm7parseIRENS_15MemoryBufferRefERNS_12SMDiagnosticERNS_11LLVMContextE"
        r"NS_15ParserCallbacksE\w*"
    ),
    "Linker()": "_ZN4llvm6LinkerC2ERNS_6ModuleE",
    "Linker::linkInModule": r"_ZN4llvm6Linker12linkInModuleE\w+",
    "raw_svector_ostream()": "_ZN4llvm19raw_svector_ostreamC2ERNS_15SmallVectorImplIcEE",
    "PassManager()": "_ZN4llvm6legacy11PassManagerC2Ev",
    "~PassManager": "_ZN4llvm6legacy11PassManagerD2Ev",
    "PassManager::run": "_ZN4llvm6legacy11PassManager3runERNS_6ModuleE",
    "addPassesToEmitFile": (
        "_ZN4llvm24CodeGenTargetMachineImpl19addPassesToEmitFileERNS_6legacy15PassManagerBaseE"
        "RNS_17raw_pwrite_streamEPS4_NS_15CodeGenFileTypeEbPNS_28MachineModuleInfoWrapperPassE"
    ),
    # The CPU compiler.
    "CpuCompiler()": "_ZN3xla3cpu11CpuCompilerC2Ev",
    "CpuCompiler::RunHloPasses": rf"_ZN3xla3cpu11CpuCompiler12RunHloPassesE{_MODULE_PTR}\w+",
    "CpuCompiler::RunBackend": rf"_ZN3xla3cpu11CpuCompiler10RunBackendE{_MODULE_PTR}\w+",
    "TargetMachineOptions(flags)": "_ZN3xla3cpu20TargetMachineOptionsC2ERKNS_12DebugOptionsE",
    "TargetMachineOptions(names)": rf"_ZN3xla3cpu20TargetMachineOptionsC2E{_VIEW}\w+",
    "NumSchedulableCPUs": "_ZN3tsl4port18NumSchedulableCPUsEv",
    "JitCompiler::AddModule": "_ZN3xla3cpu11JitCompiler9AddModuleEN4llvm3orc16ThreadSafeModuleEm",
    "JitCompiler::Compile": r"_ZNO3xla3cpu11JitCompiler7CompileEN4absl\w+",
    "IrCompiler::EmitMachineCode": (
        r"_ZNK3xla3cpu10IrCompiler15EmitMachineCodeERN4llvm6ModuleEP\w+TargetMachineE"
    ),
    # Running a module.
    "HloEvaluator()": (
        r"_ZN3xla12HloEvaluatorC2E[lx](b\w+10shared_ptrINS0_19SpecializationCacheEEE?)?"
    ),
    "HloEvaluator(flags)": "_ZN3xla12HloEvaluatorC2E[lx]bb",
    "HloEvaluator::Evaluate": (
        r"_ZN3xla12HloEvaluator8EvaluateERKNS_14HloComputationEN4absl\w+SpanIKPKNS_7LiteralEEE"
    ),
    "LiteralProto()": "_ZN3xla12LiteralProtoC2EPN6google8protobuf5ArenaE",
    "Literal::FromProto": "_ZN3xla18MutableLiteralBase15CreateFromProtoERKNS_12LiteralProtoEb",
    "Literal::ToProto": "_ZNK3xla11LiteralBase7ToProtoEv",
    "Literal::vtable": "_ZTVN3xla7LiteralE",
    "~Literal": "_ZN3xla7LiteralD2Ev",
    "CreateConstantAllocations": "_ZN3xla3cpu25CreateConstantAllocationsERKNS_16BufferAssignmentE",
    "ConstantAllocation::AsDeviceAddress": (
        "_ZNK3xla3cpu18ConstantAllocation(15AsDeviceAddress|18AsDeviceMemoryBase)Ev"
    ),
    "CpuExecutable::ExecuteThunks": (
        r"_ZN3xla3cpu13CpuExecutable13ExecuteThunksEPKNS_20ExecutableRunOptionsEN4absl"
        r"\w+SpanIKNS_\d+MaybeOwningDevice(Address|Memory)EEE"
    ),
    "set_intra_op_thread_pool": r"_ZN3xla20ExecutableRunOptions24set_intra_op_thread_poolEPK\w+",
    "Env::Default": "_ZN3tsl3Env7DefaultEv",
    "ThreadPool()": r"_ZN3tsl6thread10ThreadPoolC2EPNS_3EnvERKNSt\w+basic_string\w+EEEi",
    "AsEigenThreadPool": "_ZNK3tsl6thread10ThreadPool17AsEigenThreadPoolEv",
    "ScopedFlushDenormal()": "_ZN3tsl4port19ScopedFlushDenormalC2Ev",
    # The GPU compilers.
    "Compiler::GetForPlatform": r"_ZN3xla8Compiler14GetForPlatformE(Pv|PKN\w+PlatformIdInfoE)",
    "GpuCompiler::RunHloPasses": rf"_ZN3xla3gpu11GpuCompiler12RunHloPassesE{_MODULE_PTR}\w+",
    "GpuCompiler::RunBackend": rf"_ZN3xla3gpu11GpuCompiler10RunBackendE{_MODULE_PTR}\w+",
    # The CUDA compiler.
    "Cuda::PlatformId": "_ZN15stream_executor4cuda15kCudaPlatformIdE",
    "Cuda::vtable": "_ZTVN15stream_executor3gpu12CudaPlatformE",
    "Cuda::CompileTargetBinary": f"_ZN3xla3gpu13NVPTXCompiler{_COMPILE_BINARY}",
    "Cuda::VisibleDeviceCount": "_ZNK15stream_executor3gpu12CudaPlatform18VisibleDeviceCountEv",
    "Cuda::FindExisting": "_ZN15stream_executor3gpu12CudaPlatform12FindExistingEi",
    "CompileToPtx": rf"_ZN3xla3gpu5nvptx12CompileToPtx{_TAG}EPN4llvm6ModuleE\w+",
    "GetToolVersion": rf"_ZN15stream_executor14GetToolVersionE{_VIEW}\w+",
    "HloOpProfiles::Singleton": "_ZN3xla3gpu13HloOpProfiles9SingletonEv",
    "GetDsoHandle": r"_ZN3tsl8internal12_GLOBAL__N_112GetDsoHandleE\w+",
    # The ROCm compiler.
    "Rocm::PlatformId": "_ZN15stream_executor4rocm15kROCmPlatformIdE",
    "Rocm::CompileTargetBinary": f"_ZN3xla3gpu14AMDGPUCompiler{_COMPILE_BINARY}",
    "Rocm::VisibleDeviceCount": "_ZNK15stream_executor3gpu12ROCmPlatform18VisibleDeviceCountEv",
    "Rocm::FindExisting": "_ZN15stream_executor3gpu12ROCmPlatform12FindExistingEi",
    "MIOpen::IsSupported": "_ZN3xla3gpu13MIOpenBackend11IsSupportedERKNS_14HloInstructionE",
    "NativeEmitter::ApplyConfig": (
        r"_ZN3xla3gpu20NativeEmitterBackend11ApplyConfigERNS_14HloInstructionE\w+"
    ),
    "Rocm::hash": "_ZN3xla3gpu12_GLOBAL__N_114sha256_ostream10write_implEPKcm",
    # What older.py builds its stand-ins from.
    "tsl log level": "_ZZN3tsl8internal10LogMessageD1EvE13min_log_level",
    "tsl log level guard": "_ZGVZN3tsl8internal10LogMessageD1EvE13min_log_level",
    "NVPTXCompiler()": "_ZN3xla3gpu13NVPTXCompilerC2Ev",
    "stderr threshold": r"_ZN4absl\w+_GLOBAL__N_115stderrthresholdE\.0",
    "Flags::Usage(string)": r"_ZN3tsl5Flags5UsageERKNSt7__cxx11\w+St6vector\w+",
    "HloModule::ToProto()": "_ZNK3xla9HloModule7ToProtoEv",
    "HloPassPipeline::vtable": "_ZTVN3xla15HloPassPipelineE",
    "HloPassPipeline::Run": r"_ZN3xla15HloPassPipeline3RunEPNS_9HloModuleERKN4absl\w+",
    "EngineBuilder::selectTarget": (
        r"_ZN4llvm13EngineBuilder12selectTargetERKNS_6TripleENS_9StringRefES4_RKNS_15Small\w+"
    ),
}

# Earlier forms, used where a library lacks the one above. Each can be called in the same way,
# since a function ignores the arguments past its own.
OLDER = {
    "Flags::Parse": r"_ZN3tsl5Flags5ParseEPiPPcRKSt6vector\w+",
    "HloModule::CreateFromProto": (
        r"_ZN3xla9HloModule15CreateFromProtoERKNS_14HloModuleProtoERKNS_15HloModuleConfigEb"
        r"St10unique_ptrINS_23CompilationEnvironmentsESt14default_deleteIS8_EE"
    ),
    "HloModule::ToProto": "_ZNK3xla9HloModule7ToProtoEPNS_14HloModuleProtoE",
    "DumpHloModuleIfEnabled": (
        rf"_ZN3xla22DumpHloModuleIfEnabled{_TAG}ERKNS_9HloModuleE{_VIEW}IcSt11char_traitsIcEE"
    ),
    "CpuCompiler::Export": "_ZNK3xla3cpu11CpuCompiler6ExportEPNS_10ExecutableE",
}

# The functions whose result comes back through an address: a Status, a string, a unique_ptr or any
# other object, but not a constructor's. On x86-64 that is a first argument like any other, but on
# AArch64 it has a register of its own. tests/test_hosts.py holds this list to the machine code.
RETURN_OBJECTS = {
    "BufferAssigner::Run",
    "BufferAssignment::FromProto",
    "BufferAssignment::ToProto",
    "BufferAssignment::ToString",
    "BufferAssignment::ToVerboseString",
    "CompileToPtx",
    "Compiler::GetForPlatform",
    "ConstantAllocation::AsDeviceAddress",
    "CpuCompiler::Export",
    "CpuCompiler::RunBackend",
    "CpuCompiler::RunHloPasses",
    "CpuCompiler::Serialize",
    "CpuCompiler::ShapeSize",
    "CpuExecutable::ExecuteThunks",
    "CreateConstantAllocations",
    "CreateModuleConfigFromProto",
    "Cuda::CompileTargetBinary",
    "Cuda::FindExisting",
    "GetToolVersion",
    "DumpHloModuleIfEnabled",
    "ExecutableBuildOptionsFromProto",
    "Flags::Usage",
    "Flags::Usage(string)",
    "GetDebugOptionsFromFlags",
    "GetDsoHandle",
    "GpuCompiler::Export",
    "GpuCompiler::Load",
    "GpuCompiler::RunBackend",
    "GpuCompiler::RunHloPasses",
    "GpuCompiler::Serialize",
    "GpuCompiler::ShapeSize",
    "GpuExecutable::Create",
    "GpuHloCostAnalysis::Nested",
    "HloComputation::Accept",
    "HloComputation::ToString",
    "HloCostAnalysis::Postprocess",
    "HloDotDumper::Dump",
    "HloEvaluator::Evaluate",
    "HloInstruction::ToString",
    "HloLiveRange::Run",
    "HloLiveRange::ToString",
    "HloModule::Clone",
    "HloModule::CreateFromProto",
    "HloModule::ToProto()",
    "HloModule::ToString",
    "HloModule::set_schedule",
    "HloModuleConfig::CreateFromProto",
    "HloModuleConfig::ToProto",
    "HloPassInterface::Run",
    "HloPassPipeline::Run",
    "HloSchedule::Update",
    "HloSchedule::Verify",
    "IrCompiler::EmitMachineCode",
    "JitCompiler::AddModule",
    "JitCompiler::Compile",
    "Literal::FromProto",
    "Literal::ToProto",
    "MakeComputationPostOrder",
    "MakeInstructionPostOrder",
    "MlirToXlaComputation",
    "NativeEmitter::ApplyConfig",
    "ParseAndReturnUnverifiedModule",
    "ParseMlirModuleString",
    "ReadSplitProto",
    "Rocm::CompileTargetBinary",
    "Rocm::FindExisting",
    "ScheduleGpuModule",
    "ScheduleModule",
    "SerializeAsString",
    "ThunkSequence::ToString",
    "WrapFusionExplorer",
    "ffi::FindHandler",
    "parseIR",
}

# Data that is looked up under its own name: XLA's GPU specifications.
FAMILIES = (r"_ZN12_GLOBAL__N_1\w+_specs_\w+_txtpbE",)
