"""From LLVM's text to the address of a function, by way of a cache on disk."""

import os
import sys
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from threading import Lock


class Machine:
    """Kernels are few and small, and serve every theory, so they stay loaded for the life of the process."""

    def __init__(self, processor: str | None = None) -> None:
        """For this processor, or for an older one of its kind."""
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        llvm.check_jit_execution()
        triple, features = (
            llvm.get_process_triple(),
            "" if processor else llvm.get_host_cpu_features().flatten(),
        )
        self._options = {
            "cpu": processor or llvm.get_host_cpu_name(),
            "features": features,
            "opt": 2,
            "jit": True,
        }
        self._llvm, self._target = (
            llvm,
            llvm.Target.from_triple(triple).create_target_machine(**self._options),
        )
        self._head = f'target triple = "{triple}"\ntarget datalayout = "{self._target.target_data}"\n'
        # The engine takes a target machine for its own.
        own = llvm.Target.from_triple(triple).create_target_machine(**self._options)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(self._head), own)
        self._addresses: dict[str, int] = {}
        self.lock = Lock()
        self.lanes = 16 if "+avx512f" in features else 8
        self.compiled = 0

    def address(self, text: str) -> int:
        """Of the function that the text calls NAME."""
        with self.lock:
            if text not in self._addresses:
                key = sha256(
                    f"{self._llvm.llvm_version_info}{self._options}{self._head}{text}".encode()
                ).hexdigest()
                name = f"fol_{key[:32]}"
                code = _cached(name) or _stored(name, self._compile(text.replace("NAME", name)))
                self._engine.add_object_file(self._llvm.ObjectFileRef.from_data(code))
                self._engine.finalize_object()
                self._addresses[text] = self._engine.get_function_address(name)
            return self._addresses[text]

    def _compile(self, text: str) -> bytes:
        llvm = self._llvm
        self.compiled += 1
        with llvm.create_context() as context, llvm.parse_assembly(self._head + text, context) as module:
            # The generator has hoisted and shared already, so little is left to optimise.
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_dead_code_elimination_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, llvm.create_pass_builder(self._target, llvm.create_pipeline_tuning_options()))
            code: bytes = self._target.emit_object(module)
        return code


@cache
def host_machine() -> Machine | None:
    """None where code cannot be made at run time. The loops have never been tried on Windows."""
    try:
        machine = None if sys.platform == "win32" else Machine()
    except OSError:
        return None
    if machine is not None:  # a child must not inherit LLVM in the middle of a compilation
        lock = machine.lock
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return machine


def _path(name: str) -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fol")
    return Path(os.environ.get("FOL_CACHE") or usual, name)


def _seal(name: str, code: bytes) -> bytes:
    return sha256(name.encode() + code).digest()


def _cached(name: str) -> bytes | None:
    """Only what is whole, and what no other user could have written: it will be run."""
    with suppress(OSError, RuntimeError), _path(name).open("rb") as file:
        status, seal, code = os.fstat(file.fileno()), file.read(32), file.read()
        if status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022 and seal == _seal(name, code):
            return code
    return None


def _stored(name: str, code: bytes) -> bytes:
    """The seal shows a write that was cut short, so it need not be atomic."""
    with suppress(OSError, RuntimeError):
        path = _path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
            file.write(_seal(name, code) + code)
    return code
