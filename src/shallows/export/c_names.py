"""The names that an exported C function cannot have."""

from __future__ import annotations

import re

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
    const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend
    goto if inline int linux long main mutable namespace new noexcept not not_eq nullptr operator or
    or_eq private protected public register reinterpret_cast requires restrict return short signed
    sizeof static static_assert static_cast std struct switch template this thread_local throw true
    try typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void volatile
    while xor xor_eq
"""

# Each also exists for float and long double, with an f or an l at its end.
_MATHS = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh drem erf erfc exp exp10 exp2
    expm1 fabs fdim finite floor fma fmax fmin fmod frexp gamma hypot ilogb isinf isnan j0 j1 jn
    ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround modf nan nearbyint nextafter
    nexttoward pow remainder remquo rint round scalb scalbln scalbn significand sin sincos sinh sqrt
    tan tanh tgamma trunc y0 y1 yn
    cabs cacos cacosh carg casin casinh catan catanh ccos ccosh cexp cimag clog conj cpow cproj
    creal csin csinh csqrt ctan ctanh
"""

# The rest of math.h, then functions that compilers build in or that a program's library calls.
_LIBRARY = """
    INFINITY MATH_ERREXCEPT MATH_ERRNO NAN NULL fpclassify isfinite isgreater isgreaterequal isless
    islessequal islessgreater isnormal isunordered math_errhandling signbit signgam
    abort abs assert atexit atof atoi atol bsearch calloc clock close div errno exit fclose fflush
    fgets fopen fprintf fputc fputs fread free fscanf fwrite getc getchar getenv imaxabs index
    isalnum isalpha isblank iscntrl isdigit isgraph islower isprint ispunct isspace isupper isxdigit
    labs llabs malloc memchr memcmp memcpy memmove memset open printf putc putchar puts qsort raise
    rand random read realloc remove rename scanf signal snprintf sprintf srand sscanf stderr stdin
    stdout strcat strchr strcmp strcpy strcspn strftime strlen strncat strncmp strncpy strpbrk
    strrchr strspn strstr strtod strtol system time tolower toupper vfprintf vfscanf vprintf vscanf
    vsnprintf vsprintf vsscanf write
"""

_TAKEN = {
    *_KEYWORDS.split(),
    *_LIBRARY.split(),
    *(name + suffix for name in _MATHS.split() for suffix in ("", "f", "l")),
}
_RESERVED = re.compile(r"_.*|(FP|HUGE|M)_[A-Z0-9_]+|(float|double|size|wchar|char\d+)_t")


def check_name(name: str) -> None:
    """Refuse a name that a C or C++ compiler would, or that would displace a library function."""
    if not isinstance(name, str):
        raise TypeError(f"name must be text, such as 'predict'; got {name!r}.")
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(
            "name must be a C identifier (ASCII letters, digits and _, not starting with a "
            f"digit); got {name!r}."
        )
    if name in _TAKEN or _RESERVED.fullmatch(name):
        raise ValueError(
            f"name is {name!r}, which C, C++ or their library reserves. "
            f"Choose another, such as 'predict_{name.strip('_')}'."
        )
