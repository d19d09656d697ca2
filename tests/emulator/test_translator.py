"""What the translator does not know, it refuses by name."""

import subprocess
import sys

import pytest

from tests.emulator.ptx.syntax import PtxError, parse
from tests.emulator.ptx.writer import Usage, Writer, read_usage
from tests.probe import ROOT


def module(code):
    return f"""
        .version 9.0
        .target sm_75
        .address_size 64
        .func again() {{ call.uni again, (); ret; }}
        .entry kernel(.param .u32 count) {{
            .reg .b32 %r<4>; .reg .b64 %rd<2>;
            .loc 1 12 5
            {code};
        }}
        .file 1 "kernel.cu"
    """


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("wgmma.fence.sync.aligned", "unknown instruction"),
        ("add.s32.ftz %r1, %r2, %r3", "unknown modifier .ftz"),
        ("prmt.b32.f4e %r1, %r2, %r3, 1", "unknown modifier .f4e"),
        ("mul.s32 %r1, %r2, %r3", "only with one of .lo .hi .wide"),
        ("cvt.rn.satfinite.e4m3x2.f32 %r1, %r2, %r3", "only with one of"),
        ("cvt.rna.tf32.f32 %r1, %r2", "only with one of"),
        ("bar.sync 1, 64", "not known with 2 operands"),
        ("mov.u32 %r1, %clock", "unknown operand %clock"),
        ("mov.u32 %r1, 017", "unknown number 017"),
        ("ld.global.u32 %r1, %rd1", "wrong kind of operand"),
        ("ld.param.u64 %rd1, [count]", "outside the parameter"),
        ("bra nowhere", "unknown label"),
        ("call.uni vprintf, ()", "function of this file"),
        ("call.uni again, ()", "recursion"),
    ],
)
def test_unknown_code_is_refused_with_its_line(code, cause):
    with pytest.raises(PtxError, match=f"kernel.cu:12: `{code.split()[0]}.*{cause}"):
        Writer(parse(module(code)), {}).write()


def test_unknown_declaration_is_refused():
    with pytest.raises(PtxError, match=r"unknown declaration: \.global \.texref"):
        parse(".global .texref picture;")


def test_refusal_fails_the_build_and_leaves_no_file(tmp_path):
    (tmp_path / "in.ptx").write_text(module("pmevent 1"))
    files = [tmp_path / "in.ptx", "/dev/null", tmp_path / "out.c"]
    command = [sys.executable, "-m", "tests.emulator.ptx", *files]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith("kernel.cu:12: `pmevent 1`: unknown instruction\n")
    assert not files[2].exists()


def test_registers_and_shared_memory_come_from_ptxas():
    log = """
        ptxas info    : Compiling entry function 'one' for 'sm_75'
        ptxas info    : Used 53 registers, used 1 barriers, 32 bytes smem, 392 bytes cmem[0]
        ptxas info    : Compiling entry function 'one' for 'sm_86'
        ptxas info    : Used 40 registers, used 1 barriers, 48 bytes smem
        ptxas info    : Compiling entry function 'two' for 'sm_75'
        ptxas info    : Used 8 registers, used 0 barriers, 384 bytes cmem[0]
    """
    assert read_usage(log, 75) == {"one": Usage(53, 32), "two": Usage(8, 0)}
