"""Compiles LLVM's assembly to a function that Python can call, by way of the disk cache.

Every call into `llvmlite.binding`, the private ones included, is in this module.
"""

import ctypes
import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import llvmlite
from llvmlite import binding

from einweave._support.disk_cache import cached_on_disk
from einweave._support.forks import free_at_fork
from einweave._support.host import require_version
from einweave.errors import DeviceError

require_version(llvmlite, (0, 45))

SYMBOL = "kernel"
# A linker takes 150 kB, and keeps 9 kB of every function that it has loaded until it is freed.
FUNCTIONS_PER_LINKER = 32
_LIBRARY_NUMBERS = itertools.count()

_SAMPLE = """
define void @sum(ptr %terms, i64 %count) {
  br label %add
add:
  %i = phi i64 [ 0, %0 ], [ %next, %add ]
  %total = phi <8 x float> [ zeroinitializer, %0 ], [ %sum, %add ]
  %at = getelementptr <8 x float>, ptr %terms, i64 %i
  %term = load <8 x float>, ptr %at
  %sum = fadd <8 x float> %total, %term
  %next = add i64 %i, 1
  %are_more = icmp slt i64 %next, %count
  br i1 %are_more, label %add, label %done
done:
  store <8 x float> %sum, ptr %terms
  ret void
}
"""

free_at_fork(binding.ffi.lib._lock._lock)  # llvmlite holds it for every call, in finalizers too.


class Processor(NamedTuple):
    """What to compile for, in LLVM's words. Empty strings mean the architecture's baseline."""

    cpu: str
    features: str

    @classmethod
    def of_host(cls) -> "Processor":
        return cls(binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())


class NativeFunction(Protocol):
    """A loaded function. It takes 64-bit integers, and calls to it release the GIL."""

    address: int

    def __call__(self, *arguments: int) -> None: ...


def load(
    key: str,
    assembly: Callable[[], str],
    processor: Processor,
    arguments: int,
    symbol: str = SYMBOL,
) -> NativeFunction:
    """Load one function of the assembly. Its code is unmapped once nothing refers to it.

    `assembly` is called only if the cache has nothing for `key`, which must therefore spell out
    all that the assembly depends on.
    """
    if sys.platform == "win32":  # llvmlite has no JITLink there.
        raise DeviceError("einweave's compiled code cannot be loaded on Windows; run it in WSL 2")
    key = f"{toolchain()} {processor}\n{key}"
    code = cached_on_disk(key, lambda: _object_code(assembly(), processor))
    number = next(_LIBRARY_NUMBERS)
    linker = _linker(number // FUNCTIONS_PER_LINKER)
    library = (
        binding.JITLibraryBuilder()
        .add_object_img(code)
        .add_current_process()
        .export_symbol(symbol)
        .link(linker, f"library{number}")
    )
    function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(library[symbol])
    function.address = library[symbol]
    function.owners = library, linker
    return function  # type: ignore[no-any-return]


def toolchain() -> str:
    return f"LLVM {binding.llvm_version_info} for {binding.get_process_triple()}"


def export_only(assembly: str, name: str) -> str:
    """Rename one function to `SYMBOL`, and hide the others, which are then dropped once inlined."""
    module = binding.parse_assembly(assembly, binding.create_context())
    for function in module.functions:
        if function.name == name:
            function.name = SYMBOL
        elif not function.is_declaration:
            function.linkage = "internal"
    return str(module)


@functools.cache
def start_compiler() -> None:
    """Compile a small function now, so that no later call is the first to run the compiler.

    Its first run brings some 30 MiB of LLVM's own code into memory.
    """
    _object_code(_SAMPLE, Processor.of_host())


@functools.cache
def _initialize() -> None:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    _initialize()
    # The older linker maps code and constants separately, and aborts if they land 2 GiB apart.
    return binding.create_lljit_compiler(use_jit_link=True)


def _object_code(assembly: str, processor: Processor) -> bytes:
    _initialize()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        **processor._asdict(), opt=2, reloc="pic", codemodel="small", jit=True
    )
    module = binding.parse_assembly(assembly, binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The loops arrive already shaped, and further unrolling only slows compilation.
    tuning = binding.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
    builder = binding.create_pass_builder(machine, tuning)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    # llvmlite's own `close` finds an empty `_dispose` first, and so leaks 100 kB.
    binding.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()
    return bytes(machine.emit_object(module))
