"""Random schemas of the keywords that are enforced, and a value that fits each."""

import random
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

KEYS = ["a", "ab", "abc", "b", "path", "é", "語", "😀", "x y", 'q"', "a\\b", "a/b", "<k"]
WORDS = [*KEYS, "", "1", "true", "None", "[]", "a\n", "\nb", "a\n<", "</p", "\t", "open", "opened"]
BOUNDS = [-1000, -17, -1.5, -1, -0.001, 0, 1e-7, 0.25, 1, 2, 9.99, 10, 99, 101, 12345, 2**53, 1e20]
DEFINITIONS = {
    "tree": {
        "type": "object",
        "properties": {
            "n": {"type": "integer"},
            "kids": {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 2},
        },
        "required": ["n"],
        "additionalProperties": False,
    },
    "list": {
        "anyOf": [
            {"type": "null"},
            {"type": "array", "prefixItems": [{"$ref": "#/$defs/list"}], "items": False},
        ]
    },
    "mode": {"enum": ["r", "rw"]},
}
REFERENCES = {"tree": {"n": 1, "kids": [{"n": -2}]}, "list": [[None]], "mode": "rw"}


class Generator:
    """Each method returns a schema and a value that it accepts."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    def chance(self, odds: float) -> bool:
        return self.random.random() < odds

    def number(self, _: int) -> tuple[Json, Any]:
        integer = self.chance(0.5)
        values = [v for v in BOUNDS if isinstance(v, int) or not (integer or 0 < v < 1e-4)]
        value = self.random.choice([v for v in values if v < 1e16])
        schema: Json = {"type": "integer" if integer else "number"}
        for keyword, bounds in (
            ("minimum", [b for b in BOUNDS if b <= value]),
            ("exclusiveMinimum", [b for b in BOUNDS if b < value]),
            ("maximum", [b for b in BOUNDS if b >= value]),
            ("exclusiveMaximum", [b for b in BOUNDS if b > value]),
        ):
            if bounds and self.chance(0.4):
                schema[keyword] = self.random.choice(bounds)
        return schema, value

    def string(self, _: int) -> tuple[Json, Any]:
        value = self.random.choice(["ok", "a<b", "é語😀", 'say "\\n"\n', "x</parameter>y"])
        schema: Json = {"type": "string"}
        if self.chance(0.3):
            schema["minLength"] = self.random.randint(0, len(value))
        if self.chance(0.5):
            schema["maxLength"] = len(value) + self.random.choice([0, 1, 5, 50, 300])
        return schema, value

    def constant(self, _: int) -> tuple[Json, Any]:
        pool: list[Any] = [None, True, False, 0, 7, -2.5, [], [1, "x"], {"k": [None]}, "r", "é\n"]
        if self.chance(0.3):
            value = self.random.choice(pool)
            return {"const": value}, value
        values = self.random.sample(self.random.choice([pool, WORDS]), self.random.randint(1, 5))
        return {"enum": values}, values[0]

    def simple(self, _: int) -> tuple[Json, Any]:
        examples = {"null": None, "boolean": True, "integer": 3, "array": [1], "object": {"k": 1}}
        types = self.random.sample([*examples, "string"], self.random.randint(0, 3))
        if not types:
            return {}, "any"
        return {"type": types[0] if len(types) == 1 else types}, examples.get(types[0], "text")

    def reference(self, _: int) -> tuple[Json, Any]:
        name = self.random.choice([*REFERENCES])
        return {"$ref": f"#/$defs/{name}"}, REFERENCES[name]

    def array(self, depth: int) -> tuple[Json, Any]:
        first = [self.any(depth - 1) for _ in range(self.random.choice([0, 0, 1, 2]))]
        items, item = self.any(depth - 1)
        value = [v for _, v in first] + [item] * self.random.randint(0, 2)
        schema: Json = {"type": "array", "items": items}
        if first:
            schema["prefixItems"] = [s for s, _ in first]
        if self.chance(0.4):
            schema["minItems"] = self.random.randint(0, len(value))
        if self.chance(0.6):
            schema["maxItems"] = len(value) + self.random.randint(0, 1)
        return schema, value

    def object(self, depth: int) -> tuple[Json, Any]:
        members = {
            k: self.any(depth - 1) for k in self.random.sample(KEYS, self.random.randint(1, 4))
        }
        required = [key for key in members if self.chance(0.5)]
        value = {k: v for k, (_, v) in members.items() if k in required or self.chance(0.5)}
        schema: Json = {"type": "object", "properties": {k: s for k, (s, _) in members.items()}}
        schema["required"] = required
        if self.chance(0.7):
            schema["additionalProperties"] = self.chance(0.3) and self.any(0)[0]
        if self.chance(0.15):
            schema |= {"minProperties": min(1, len(value)), "maxProperties": len(value)}
        return schema, dict(reversed(value.items()))

    def union(self, depth: int) -> tuple[Json, Any]:
        branches = [self.any(depth - 1) for _ in range(self.random.randint(2, 3))]
        return {"anyOf": [schema for schema, _ in branches]}, self.random.choice(branches)[1]

    def tagged(self, depth: int) -> tuple[Json, Any]:
        branches = [self.object(depth - 1) for _ in range(self.random.randint(2, 3))]
        for tag, (schema, value) in enumerate(branches):
            schema["properties"]["kind"] = {"const": tag}
            schema["required"].append("kind")
            schema.pop("maxProperties", None)
            value["kind"] = tag
        return {"oneOf": [schema for schema, _ in branches]}, self.random.choice(branches)[1]

    def intersection(self, depth: int) -> tuple[Json, Any]:
        schema, value = self.any(depth - 1)
        return {"allOf": [schema, {"anyOf": [self.any(depth - 1)[0], {"const": value}]}]}, value

    def any(self, depth: int) -> tuple[Json, Any]:
        kinds: list[Callable[[int], tuple[Json, Any]]]
        kinds = [self.number, self.string, self.constant, self.simple, self.reference]
        if depth > 0:
            kinds += [self.array, self.object, self.union, self.tagged, self.intersection]
        return self.random.choice(kinds)(depth)


def answer_schema(seed: int) -> tuple[Json, Any]:
    schema, value = Generator(seed).any(3)
    return schema | {"$defs": DEFINITIONS}, value


def tool_schema(seed: int) -> tuple[Json, Any]:
    schema, value = Generator(seed).object(3)
    return schema | {"$defs": DEFINITIONS}, value


# Tokens that end things, run across their ends, or stop halfway through a character or a tag.
PIECES: list[bytes] = [
    *(piece.encode() for piece in ['"', '",', '":', '"}', '"]', '"}]', '": "', '","', ',"', ' "']),
    *(piece.encode() for piece in ["{}", "[]", "}}", "]}", "},", "],", '{"', '["', "[[", "  "]),
    *(piece.encode() for piece in ["1,", "0}", "12", "99", ".5", "e-", "e+1", "-0", "000", "\n\n"]),
    *(piece.encode() for piece in ["true", "null", "None", "alse", "ab", "path", "kind", "ened"]),
    *(piece.encode() for piece in ["\\n", '\\"', "\\u00", "\\ud83d", "\\ude00", "é", "語", "😀"]),
    *(piece.encode() for piece in ["</", "\n</", "parameter", "function", "=a", ">\n", ">\n<"]),
    *(piece.encode() for piece in ["</parameter>", "\n</parameter>\n", "\n</parameter>\n<"]),
    *(piece.encode() for piece in ["<parameter=", "</function>", "/function>\n", "b>\n", "\nabc"]),
    *(piece.encode() for piece in ["\n</parameter>\n</function>", "\n</parameter>\n<parameter="]),
    *(piece.encode() for piece in ["</parameter></function>", "x" * 50, " " * 60, "y" * 300]),
    *(b"\xe8\xaa", b"\x9e!", b"a\xf0\x9f", b"\xed\xa0", b"\xff\xfe"),
]


def doubling(levels: int) -> Json:
    """Each level doubles the alternatives."""

    def either(level: int) -> Json:
        return {"anyOf": [{"required": [f"a{level}"]}, {"required": [f"b{level}"]}]}

    return {"type": "object", "allOf": [either(level) for level in range(levels)]}
