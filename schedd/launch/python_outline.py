"""What a Python module defines and needs, as far as its source makes that certain."""

import ast
import builtins
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LITERALS: dict[type, str] = {
    ast.List: "list",
    ast.ListComp: "list",
    ast.Dict: "dict",
    ast.DictComp: "dict",
    ast.Set: "set",
    ast.SetComp: "set",
    ast.Tuple: "tuple",
    ast.JoinedStr: "str",
}
# Code that uses one of these words can do what no reading of it would show.
_ALTERS_IMPORTS = {
    *("sys.path", "sys.modules", "meta_path", "path_hooks", "addsitedir", "__path__"),
    *("exec", "run_path", "__import__="),
}
_ALTERS_ITSELF = {"globals", "exec", "__builtins__"}
_ALTERS_OTHERS = {"sys.modules", "__globals__", "f_globals", "f_locals", "getmodule", "builtins"}
_ALTERS_AT_TOP = {"vars", "locals", "eval", "setattr", "__dict__"}  # harmless in a function


class Import(NamedTuple):
    line: int
    module: str  # with its leading dots
    names: tuple[str, ...] = ()
    # An earlier call into another package may have made it importable.
    follows_call: bool = False


class Fault(NamedTuple):
    line: int
    text: str
    missing: str = ""  # the name that is not defined, which other code could supply


class Function(NamedTuple):
    positional: tuple[str, ...]  # its parameters that have no default
    keywords: tuple[str, ...]
    needs: tuple[Import | Fault, ...] = ()
    is_context_manager: bool = False


class Class(NamedTuple):
    """One with no base, metaclass or decorator."""

    members: "dict[str, Binding]"


class Literal(NamedTuple):
    type: str
    texts: tuple[str, ...] = ()  # of a list of strings that is not used again


Binding = Function | Class | Literal | Import | None  # None may be anything


@dataclass
class Outline:
    """Without arguments, that of a module about which nothing is known."""

    names: dict[str, Binding] = field(default_factory=dict)
    has_more_names: bool = True
    needs: Sequence[Import | Fault] = ()  # in order, and whenever it is imported
    may_import: Sequence[Import] = ()  # the rest of its imports, as under `try` or in a function
    alters_imports: bool = False
    alters_others: bool = False
    attributes_set: frozenset[str] = frozenset()  # on any object, which may be a module
    task_jobs: frozenset[str] = frozenset()  # that its tasks name; "" for one that is computed
    syntax_error: Fault | None = None
    size: int = 0


def outline_of(source: bytes, version: int) -> Outline:
    """Read a module for Python 3.`version`. None of it is run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, feature_version=(3, min(version, sys.version_info.minor)))
            compile(tree, "", "exec", dont_inherit=True)  # which finds a stray `return`
        return _Reader(tree).outline(len(source))
    except (SyntaxError, ValueError) as error:
        line, text = getattr(error, "lineno", None) or 1, getattr(error, "msg", str(error))
        return Outline(syntax_error=Fault(line, text), size=len(source))
    except (RecursionError, MemoryError):
        return Outline(size=len(source))


class _Reader:
    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        self._words: set[str] = set()
        self._bound = set(dir(builtins))  # in any scope
        self._loaded: set[str] = set()
        self._globals: set[str] = set()
        self._attributes_set: set[str] = set()
        self._foreign: set[str] = set()  # imported from outside the standard library
        self._imports: list[Import] = []
        self._task_jobs: set[str] = set()
        nodes = list(ast.walk(tree))
        aliases = (it for it in nodes if isinstance(it, ast.alias) and it.name == "sys")
        self._sys = {"sys", *(it.asname for it in aliases)}
        for node in nodes:
            self._note(node)

    def _note(self, node: ast.AST) -> None:
        self._bound.update(_names_bound_by(node))
        match node:
            case ast.Name(name, ast.Load()):
                self._words.add(name)
                self._loaded.add(name)
            case ast.Attribute(owner, name, context):
                is_of_sys = getattr(owner, "id", getattr(owner, "attr", "")) in self._sys
                self._words.add(f"sys.{name}" if is_of_sys else name)
                if isinstance(context, ast.Store):
                    self._attributes_set.add(name)
                    self._words.add(f"{name}=")
            case ast.Name("__path__"):
                self._words.add("__path__")
            case ast.Call(called, arguments, keywords) if any(map(_is_task, (called, *arguments))):
                jobs = (it.value for it in keywords if it.arg in ("job", None))
                self._task_jobs.update(
                    str(it.value) if type(it) is ast.Constant else "" for it in jobs
                )
            case ast.Global(names):
                self._globals.update(names)
            case ast.ImportFrom(module, aliases, level):
                self._imports += _imports_of(node)
                self._words.update(f"{module}.{it.name}" for it in aliases)
                if level or (module or "").partition(".")[0] not in sys.stdlib_module_names:
                    self._foreign.update(it.asname or it.name for it in aliases)
            case ast.Import(aliases):
                self._imports += _imports_of(node)
                for it in aliases:
                    if (top := it.name.partition(".")[0]) not in sys.stdlib_module_names:
                        self._foreign.add(it.asname or top)

    def outline(self, size: int) -> Outline:
        body, words = self._tree.body, self._words
        at_top = list(_outside_functions(self._tree))
        words_at_top = {getattr(it, "id", getattr(it, "attr", "")) for it in at_top}
        alters_others = bool(words & _ALTERS_OTHERS or words_at_top & _ALTERS_AT_TOP)
        alters_others |= "setattr" in words and bool(words & {"__module__", "import_module"})
        is_altered = alters_others or bool(words & _ALTERS_ITSELF) or any(map(_hands_over, at_top))
        self._has_all_names = not is_altered and "*" not in self._bound
        names = self._bindings(body) | dict.fromkeys(self._globals)
        needs = list(self._needs(body))
        sure = {it[:3] for it in needs}
        return Outline(
            dict.fromkeys(names) if is_altered else names,
            has_more_names=not self._has_all_names or "__getattr__" in names,
            needs=needs,
            may_import=[it for it in self._imports if it[:3] not in sure],
            alters_imports=bool(words & _ALTERS_IMPORTS),
            alters_others=alters_others,
            attributes_set=frozenset(self._attributes_set),
            task_jobs=frozenset(self._task_jobs),
            size=size,
        )

    def _bindings(self, body: list[ast.stmt]) -> dict[str, Binding]:
        """What each name of a module or a class stands for at its end."""
        names: dict[str, Binding] = {}
        for statement in body:
            earlier = names.get(getattr(getattr(statement, "value", None), "id", ""))
            for node in _outside_functions(statement, enters_classes=False):
                names.update(dict.fromkeys(_names_bound_by(node)))
            match statement:
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    names[statement.name] = self._function(statement)
                case ast.ClassDef(name, [], [], members, []):
                    names[name] = Class(self._bindings(members))
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    names[name] = earlier or self._value(name, value)
                case ast.Import(aliases):
                    for it in aliases:
                        module = it.name if it.asname else it.name.partition(".")[0]
                        names[it.asname or module] = Import(statement.lineno, module)
                case ast.ImportFrom(module, aliases, level):
                    for it in aliases:
                        source = "." * level + (module or "")
                        names[it.asname or it.name] = Import(statement.lineno, source, (it.name,))
            if "*" in names:  # which may replace any of them
                names = dict.fromkeys(names.keys() - {"*"})
        return names

    def _value(self, name: str, value: ast.expr | None) -> Binding:
        if isinstance(value, ast.Lambda):
            return _signature(value.args)
        if isinstance(value, ast.Constant):
            return Literal(type(value.value).__name__)
        if type(value) not in _LITERALS:
            return None
        items = [] if name in self._loaded else getattr(value, "elts", [])
        texts = (it.value for it in items if isinstance(it, ast.Constant))
        return Literal(_LITERALS[type(value)], tuple(it for it in texts if isinstance(it, str)))

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Function | None:
        function = _signature(node.args)._replace(needs=tuple(self._needs(node.body)))
        match [getattr(it, "id", getattr(it, "attr", "")) for it in node.decorator_list]:
            case [] | ["staticmethod"]:
                return function
            case ["classmethod"]:
                return function._replace(positional=function.positional[1:])
            case ["contextmanager" | "asynccontextmanager"]:
                return Function((), (), is_context_manager=True)
        return None

    def _needs(self, body: list[ast.stmt]) -> Iterator[Import | Fault]:
        """What a block is sure to import, and where it is sure to fail."""
        follows_call = False
        for statement in body:
            line = statement.lineno
            match statement:
                case ast.Import() | ast.ImportFrom():
                    yield from _imports_of(statement, follows_call)
                case ast.Raise(ast.Call(ast.Name(name)) | ast.Name(name)) if (
                    body is self._tree.body and name != "SystemExit"
                ):
                    yield Fault(line, f"it raises {name}")
            for used in _names_evaluated(statement) if self._has_all_names else ():
                # Python itself defines names such as __file__, and gettext defines _.
                if used.id not in self._bound and not used.id.startswith("_"):
                    yield Fault(used.lineno, f'the name "{used.id}" is not defined', used.id)
            nodes = list(_outside_functions(statement))
            if any(map(_leaves, nodes)) and not _is_main_block(statement):
                return
            follows_call |= any(_called_name(it) in self._foreign for it in nodes)


def _imports_of(node: ast.Import | ast.ImportFrom, follows_call: bool = False) -> list[Import]:
    if isinstance(node, ast.Import):
        return [Import(node.lineno, it.name, (), follows_call) for it in node.names]
    names = tuple(it.name for it in node.names if it.name != "*")
    return [Import(node.lineno, "." * node.level + (node.module or ""), names, follows_call)]


def _signature(arguments: ast.arguments) -> Function:
    positional = [it.arg for it in (*arguments.posonlyargs, *arguments.args)]
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return Function(
        tuple(positional[: len(positional) - len(arguments.defaults)]),
        tuple(it.arg for it, default in keywords if default is None),
    )


def _outside_functions(node: ast.AST, *, enters_classes: bool = True) -> Iterator[ast.AST]:
    """The node and all below it, less what runs only when a function is called."""
    ahead = [node]
    while ahead:
        yield (node := ahead.pop())
        if isinstance(node, _FUNCTIONS) or (isinstance(node, ast.ClassDef) and not enters_classes):
            ahead += getattr(node, "decorator_list", ())
        else:
            ahead += ast.iter_child_nodes(node)


def _names_bound_by(node: ast.AST) -> tuple[str, ...]:
    if isinstance(node, ast.Name):
        return () if isinstance(node.ctx, ast.Load) else (node.id,)
    if isinstance(node, ast.alias):
        return (node.asname or node.name.partition(".")[0],)
    if isinstance(node, ast.arg):
        return (node.arg,)
    # Definitions, `except ... as`, patterns and type parameters.
    name = getattr(node, "name", None) or getattr(node, "rest", None)
    return (name,) if isinstance(name, str) else ()


def _names_evaluated(node: ast.AST | None) -> Iterator[ast.Name]:
    """The names that a statement or an expression looks up whichever way it goes."""
    parts: Sequence[ast.AST | None] = ()
    match node:
        case ast.Name():
            yield node
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            parts = *node.decorator_list, *node.args.defaults
        case ast.ClassDef():
            parts = *node.decorator_list, *node.bases
        case ast.Call():
            parts = node.func, *node.args, *(it.value for it in node.keywords)
        case ast.BinOp():
            parts = node.left, node.right
        case ast.Expr() | ast.Assign() | ast.AnnAssign() | ast.Return() | ast.Await():
            parts = (node.value,)
        case ast.Attribute() | ast.Subscript():
            parts = (node.value,)
    for part in parts:
        yield from _names_evaluated(part)


def _called_name(node: ast.AST) -> str | None:
    """The name with which a call such as `a.b.c()` begins."""
    called = node.func if isinstance(node, ast.Call) else None
    while isinstance(called, ast.Attribute):
        called = called.value
    return called.id if isinstance(called, ast.Name) else None


def _hands_over(node: ast.AST) -> bool:
    """Whether it gives the module to other code to fill, as `install(__name__)` does."""
    match node:
        case ast.Expr(ast.Call(args=arguments)):
            return any(getattr(it, "id", "") == "__name__" for it in arguments)
        case ast.Name("global_enum") | ast.Attribute(attr="global_enum" | "_convert_"):
            return True
    return False


def _leaves(node: ast.AST) -> bool:
    """Whether it may end its block without a failure."""
    match node:
        case ast.Return() | ast.Name("SystemExit" | "Snooze") | ast.Attribute(attr="Snooze"):
            return True
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name in ("exit", "_exit", "quit") or name.startswith(("execv", "execl"))
    return False


def _is_main_block(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
            return True
    return False


def _is_task(node: ast.expr) -> bool:
    return getattr(node, "id", getattr(node, "attr", "")) == "task"
