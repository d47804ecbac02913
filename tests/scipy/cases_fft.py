"""SciPy's transforms use NumPy's rules, whose cases try more options."""

from tests.harness import complex_normal, normal
from tests.scipy.common import Cases

CASES = Cases()
X, Z = normal(4, 5), complex_normal(4, 5)

for name in (
    "fft",
    "ifft",
    "irfft",
    "hfft",
    "fft2",
    "ifft2",
    "irfft2",
    "fftn",
    "ifftn",
    "irfftn",
    "fftshift",
    "ifftshift",
):
    CASES.call(f"fft.{name}", Z)
for name in ("rfft", "ihfft", "rfft2"):
    CASES.call(f"fft.{name}", X, norm="ortho", workers=2)
CASES.call("fft.rfftn", X, s=(6,))
for name in ("fftfreq", "rfftfreq"):
    CASES.use(
        f"fft.{name}", lambda sp, d, name=name: getattr(sp.fft, name)(5, d.astype(float)), normal()
    )
CASES.call("fft.fft2", X)
for name in ("dct", "idct", "dst", "idst"):
    CASES.call(f"fft.{name}", X, norm="ortho")
    CASES.call(f"fft.{name}n", X, axes=-1, type=2)
