"""How Numba compiles the kernels, and the only place that uses its private parts.

Left to itself, Numba optimises every function, wraps it for Python and makes machine code of it,
and then does it all again within each caller. Here only a kernel that Python calls gets that far,
once, together with all that it calls. That takes under half the time, and the code is no slower.

tests/graphvigil/test_kernels.py holds what this relies on, and `kernels.TESTED` names the versions
of Numba that it is used with.
"""

import atexit
import fcntl
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import lookup_environment
from numba.core.errors import TypingError
from numba.core.registry import CPUDispatcher

_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

# LLVM must not be torn down under a thread that is compiling.
atexit.register(global_compiler_lock.acquire)


class Kernel(CPUDispatcher):  # type: ignore[misc]
    """A Numba-compiled function that Python calls, whose machine code is cached on disk. Other
    compiled functions call a lighter version of it, its `_Part`."""

    def __init__(self, function: Callable[..., Any], *, counts: bool, inline: bool) -> None:
        options = _OPTIONS | {"_nrt": counts, "forceinline": inline}
        super().__init__(function, targetoptions=options, pipeline_class=_Pipeline)

    @cached_property
    def part(self) -> "_Part":
        """The version of this Numba function that other compiled functions call, without a Python
        wrapper. Only compiling needs it."""
        options = self.targetoptions | {"no_cpython_wrapper": True}
        return _Part(self.py_func, targetoptions=options)

    @property
    def _numba_type_(self) -> Any:
        return self.part._numba_type_

    def compile(self, sig: Any) -> Any:
        """Load or compile the kernel for a signature, waiting for any process that is compiling
        it."""
        name = f"{Path(self.__code__.co_filename).stem}.{self.__name__}.lock"
        with ExitStack() as stack:
            if folder := self.stats.cache_path:
                with suppress(OSError):  # with no lock, the work may only be done twice
                    lock = stack.enter_context(Path(folder, name).open("a"))
                    fcntl.flock(lock, fcntl.LOCK_EX)
            return super().compile(sig)


class _Part(CPUDispatcher):  # type: ignore[misc]
    """The version of a kernel that other kernels call, which has no machine code of its own."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Resolve the types of a call from one Numba function to another, widening them so that one
        compiled version serves all constants and all widths of signed integer."""
        found = super().get_call_template(tuple(map(_widened, args)), kws)
        models = self.targetctx.data_model_manager
        results = (models[signature.return_type] for signature in self.nopython_signatures)
        if not self.targetoptions["_nrt"] and any(r.contains_nrt_meminfo() for r in results):
            raise TypingError(f"{self.__name__} counts no references, so it cannot return an array")
        return found


def _widened(given: Any) -> Any:
    plain = types.unliteral(given)
    return types.int64 if isinstance(plain, types.Integer) and plain.signed else plain


class _Pipeline(Compiler):  # type: ignore[misc]
    """Numba's compiler, made to put a kernel and every function that it calls into `_Library`s."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        codegen = self.state.targetctx.codegen()
        usual, codegen._library_class = codegen._library_class, _Library
        try:
            return super().compile_extra(func)
        finally:
            codegen._library_class = usual


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """A function's LLVM code, which is optimised and emitted only once its address is asked for."""

    _wrapper: str | None = None
    """The name of the one function that the library exports, once its machine code exists."""

    @property
    def codegen(self) -> Any:
        """Numba's code generator for this function. Until its machine code has been emitted, this
        is a stub that ignores `set_env`, as there is no code yet to attach a Numba environment
        to."""
        return self._codegen if self._wrapper else SimpleNamespace(set_env=lambda *_: None)

    def get_pointer_to_function(self, name: str) -> int:
        """Return the address of the compiled wrapper `name`, through which Python calls a Numba
        function, or 0 if this library does not define it. The machine code is emitted at the first
        such request."""
        self._ensure_finalized()
        functions = {function.name: function for function in self.get_defined_functions()}
        if not functions.pop(name, None):
            return 0
        if not self._wrapper:
            for own, function in functions.items():
                if not own.startswith("NRT_"):  # which Numba's pruning knows by name
                    function.linkage = "internal"
            super()._optimize_final_module()
            super()._finalize_final_module()
            self._wrapper = name
            for variable in self._final_module.global_variables:
                if (environment := lookup_environment(variable.name)) is not None:
                    self._codegen.set_env(variable.name, environment)
        return int(super().get_pointer_to_function(name))

    def serialize_using_object_code(self) -> Any:
        """Return the library for the disk cache, as machine code and a stub. Nothing links to a
        cached kernel, so its LLVM code, which is slow to load, is left out."""
        stub = llvm.parse_assembly(f'define void @"{self._wrapper}"() {{ ret void }}')
        return self.name, "object", (self._get_compiled_object(), stub.as_bitcode())

    def _optimize_functions(self, module: Any) -> None:
        """Run only the cheap LLVM passes that shrink the code most."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes = llvm.create_new_function_pass_manager()
                passes.add_sroa_pass()
                passes.add_simplify_cfg_pass()
                passes.add_instruction_combine_pass()
                passes.add_simplify_cfg_pass()
                passes.add_refprune_pass()
                passes.run(function, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
