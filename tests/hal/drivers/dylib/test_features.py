import re

from llvmlite import binding

from tensmith.formats import cpu_features
from tensmith.hal.drivers.dylib import build, features


def test_features_are_those_that_llvm_finds():
    known = cpu_features.KNOWN[features.ARCHITECTURE]
    found = {
        name: bool(has) for name, has in binding.get_host_cpu_features().items() if name in known
    }
    assert {name: name in features.host_features() for name in found} == found


def test_every_known_feature_has_a_bit():
    listed = re.findall(r'^ +{"([^"]+)",', (build.SOURCES / "cpu.c").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted([*cpu_features.X86_64, *cpu_features.AARCH64])
