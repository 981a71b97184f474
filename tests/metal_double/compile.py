"""Compiles the Metal source on standard input for the host, with clang++.

    compile.py --check             only reports errors
    compile.py FOLDER DOUBLE       prints the path of a shared object, which FOLDER keeps for the
                                   next time; DOUBLE is the library that it links to

C++ accepts some things that Metal does not. Those are looked for in the preprocessed text.
"""

import hashlib
import os
import re
import subprocess
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
THREADS = os.path.join(HERE, "..", "cuda_simulator")
INCLUDE = "#include <metal_stdlib>"
CLANG = ["clang++", "-x", "c++", "-std=c++14", "-nostdinc", "-fsigned-char", "-ferror-limit=3"]
STRICT = """-Werror -Wno-tautological-compare -Wno-constant-logical-operand -Wvla
    -Wno-pass-failed -flax-vector-conversions=none""".split()  # noqa: SIM905
BUILD = """-O1 -shared -fPIC -nostdlib -fno-exceptions -fno-strict-aliasing -fno-math-errno
    -Xclang -ffp-contract=fast-honor-pragmas""".split()  # noqa: SIM905
MACHINE = ["-march=native"] if os.uname().machine == "x86_64" else []

BUFFER_SLOTS = 31
LACKED = r"\b(double|long\s+long|goto|register|new|delete|asm|vertex|fragment)\b"
BUILT_IN_TYPES = r"void|bool|half[234]?|float[234]?|u?(?:char|short|int|long)[234]?"
SPACES = r"device|threadgroup|constant|thread"
POSITIONS = {"threadgroup_position_in_grid": "block", "thread_position_in_threadgroup": "thread"}

# The simulator's threads must say that they have waited for earlier launches, as Metal's always do.
ENTRY = """
#undef thread
#define POSITION(of) uint3{{simulated_self->of.x, simulated_self->of.y, simulated_self->of.z}}
static void enter(void **slots) {{ simulated_self->has_waited = 1; {name}({arguments}); }}
extern "C" {{
__attribute__((weak, visibility("hidden"))) extern char __start_shared[], __stop_shared[];
struct {{ const char *name; void (*enter)(void **); char *start, *end; ulong sizes[31]; }}
compiled_kernel = {{"{name}", enter, __start_shared, __stop_shared, {{{sizes}}}}};
}}
"""


def refuse(message):
    sys.exit(f"program_source: error: {message}")


def clang(text, *flags):
    result = subprocess.run([*CLANG, "-", *flags], input=text, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def check_words(text):
    if word := re.search(LACKED, text):
        refuse(f"'{word[1]}' cannot be used in Metal")
    own = re.findall(r"typedef\b[^;{]*?(\w+)\s*;|typedef\s+struct\s*{[^}]*}\s*(\w+)", text)
    types = "|".join([BUILT_IN_TYPES, *map("".join, own)])
    qualified = rf"(?:\b(?:const|volatile|{SPACES})\s+)*\b(?:{types})\b(?:\s+const)?"
    for declaration in set(re.findall(rf"({qualified})\s*(?:[*&]|\(\*\w+\)\[)", text)):
        if not re.search(rf"\b({SPACES})\b", declaration):
            refuse(f"a pointer or reference to '{declaration}' must name an address space")


def entry_point(name, parameters):
    arguments, sizes = [], ["0"] * BUFFER_SLOTS
    for parameter in parameters.split(","):
        bound = re.fullmatch(
            r"\s*((?:device|constant)\b.*?)([*&])\s*\w+\s*\[\[buffer\((\d+)\)\]\]\s*",
            parameter,
            re.DOTALL,
        )
        position = re.fullmatch(r"\s*uint3\s+\w+\s*\[\[(\w+)\]\]\s*", parameter)
        if bound and int(bound[3]) < BUFFER_SLOTS and sizes[int(bound[3])] == "0":
            kind, mark, slot = bound.groups()
            arguments.append(f"{'*' if mark == '&' else ''}({kind} *)(ulong)slots[{slot}]")
            sizes[int(slot)] = f"sizeof({kind})"
        elif position and position[1] in POSITIONS:
            arguments.append(f"POSITION({POSITIONS[position[1]]})")
        else:
            refuse(f"the kernel cannot take '{parameter.strip()}'")
    return ENTRY.format(name=name, arguments=", ".join(arguments), sizes=", ".join(sizes))


def translate(source, placement):
    """C++ for the source. A group's arrays become static, with the attribute `placement`."""
    if INCLUDE not in source:
        refuse("metal_stdlib is not included")
    text = clang(source.replace(INCLUDE, "", 1), "-E", "-P")
    check_words(text)
    found = re.search(r"\bkernel\s+void\s+(\w+)\s*\((.*?)\)\s*{", text, re.DOTALL)
    if not found:
        refuse("there is no kernel")
    # A helper that declared such an array would not compile, here or in Metal.
    helpers, body = text[: found.start()], text[found.end() :]
    body = re.sub(r"\bthreadgroup(?=\s+\w+\s+\w+\s*[\[;])", f"static {placement} threadgroup", body)
    text = helpers + re.sub(r"\[\[.*?\]\]", "", found[0]) + body
    text = text.replace("#pragma METAL fp contract", "#pragma clang fp contract")
    return f"{INCLUDE}\n{text}\n{entry_point(found[1], found[2])}"


def build(source, folder, double):
    key = hashlib.sha256(source.encode())
    for path in (__file__, f"{HERE}/metal_stdlib", f"{THREADS}/threads.h"):
        with open(path, "rb") as file:
            key.update(file.read())
    path = os.path.join(folder, f"{key.hexdigest()[:32]}.so")
    if not os.path.exists(path):
        os.makedirs(folder, exist_ok=True)
        text = translate(source, '__attribute__((section("shared")))')
        draft = f"{path}.{os.getpid()}"
        links = ["-x", "none", double, "-lm"]
        clang(text, *STRICT, *BUILD, *MACHINE, f"-I{HERE}", f"-I{THREADS}", *links, "-o", draft)
        os.replace(draft, path)
    return path


if sys.argv[1:] == ["--check"]:
    clang(translate(sys.stdin.read(), ""), *STRICT, f"-I{HERE}", f"-I{THREADS}", "-fsyntax-only")
else:
    print(build(sys.stdin.read(), *sys.argv[1:]), end="")
