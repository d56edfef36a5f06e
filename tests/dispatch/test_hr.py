import pytest

from musterd.boinc.request import HostInfo
from musterd.dispatch.hr import hr_class

WINDOWS = "Microsoft Windows 11"


@pytest.mark.parametrize(
    ("system", "vendor", "model", "features", "fine", "coarse"),
    [
        ("Linux Ubuntu", "GenuineIntel", "Intel(R) Core(TM) i7", "", 277, 258),
        ("Linux", "GenuineIntel", "Intel(R) Xeon(R) Gold", "", 267, 258),
        ("Linux", "AuthenticAMD", "AMD Ryzen 9", "", 259, 258),
        (WINDOWS, "AuthenticAMD", "AMD Athlon(tm) 64 X2", "", 393, 386),
        (WINDOWS, "AuthenticAMD", "AMD Opteron 6100", "", 392, 386),
        (WINDOWS, "GenuineIntel", "Intel(R) Celeron(R) M processor", "", 402, 386),
        (WINDOWS, "GenuineIntel", "Intel(R) Pentium(R) 4 CPU", "", 400, 386),
        (WINDOWS, "GenuineIntel", "x86 Family 6 Model 1 Stepping 2", "", 397, 386),
        (WINDOWS, "GenuineIntel", "x86 Family 6 Model 11 Stepping 2", "", 399, 386),
        (WINDOWS, "GenuineIntel", "x86 Family 6 Model 58 Stepping 2", "", 386, 386),
        ("Darwin", "Power Macintosh", "PowerPC G5", "", 516, 516),
        ("FreeBSD", "GenuineIntel", "Atom", "", 642, 642),
        ("Linux", "ARM", "Cortex-A72", "", 278, 278),
        # Hosts that BOINC gives no class, or one class with hosts of another instruction set.
        ("Darwin", "Apple", "Apple M2", "", 535, 535),
        ("Android", "ARM", "ARMv8 Processor", "", 790, 790),
        ("Linux Raspbian", "", "ARMv7 Processor rev 4 (v7l)", "", 278, 278),
        ("Linux Debian", "", "", "fp asimd evtstrm", 278, 278),
        (WINDOWS, "Qualcomm Technologies Inc", "X1E80100", "", 406, 406),
        ("Linux", "HygonGenuine", "C86 7185", "fpu sse2 arat", 280, 280),
        ("Haiku", "", "", "", 129, 129),
    ],
)
def test_class(system, vendor, model, features, fine, coarse):
    host = HostInfo(os_name=system, p_vendor=vendor, p_model=model, p_features=features)
    assert (hr_class(1, host), hr_class(2, host)) == (fine, coarse)
