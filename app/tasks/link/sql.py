"""The tables and columns that a query names."""

from typing import Any

from hornwork.core import extras
from hornwork.core.errors import UserError
from hornwork.tasks.link.spider import Schema


def needed_items(query: str, schema: Schema, where: str) -> tuple[int, ...]:
    """Return the indices of the schema items that `query` names. A `*` names no column."""
    sqlglot = extras.require("sqlglot", "nlp", "Reading SQL")
    from sqlglot.optimizer.scope import traverse_scope

    try:
        tree = sqlglot.parse_one(query, read="sqlite")
        # SQLite ignores the case of names, even of quoted ones.
        for name in tree.find_all(sqlglot.exp.Identifier):
            name.set("this", name.name.lower())
        scopes = traverse_scope(tree) if isinstance(tree, sqlglot.exp.Query) else []
    except sqlglot.errors.SqlglotError as error:
        raise UserError(f"{where}: cannot parse the SQL. {str(error).splitlines()[0]}") from None
    if not scopes:
        raise UserError(f"{where}: the query must be one SELECT.")

    indices = {name.lower(): index for index, name in schema.items()}
    outputs = {x.alias for x in tree.find_all(sqlglot.exp.Alias)}
    outputs |= {x.name for alias in tree.find_all(sqlglot.exp.TableAlias) for x in alias.columns}
    names = []
    for scope in scopes:
        tables = list(_tables(scope).values())
        names += tables
        for join in scope.expression.args.get("joins", ()):
            shared = (f"{table}.{x.name}" for table in tables for x in join.args.get("using") or ())
            names += [x for x in shared if x in indices]
        for column in (x for x in scope.find_all(sqlglot.exp.Column) if not x.is_star):
            if name := _resolve(column, scope, indices):
                names.append(name)
            # SQLite reads a double-quoted name as a string if no column has that name.
            elif not (column.this.quoted or column.name in outputs or _is_derived(column, scope)):
                names.append(column.sql())
    if unknown := [name for name in names if name not in indices]:
        raise UserError(f"{where}: the SQL names {unknown[0]}, which {schema.database!r} lacks.")
    return tuple(sorted({indices[name] for name in names}))


def _tables(scope: Any) -> dict[str, str]:
    """Return the database tables that `scope` reads, by alias."""
    return {alias: x.name for alias, x in scope.sources.items() if not hasattr(x, "sources")}


def _resolve(column: Any, scope: Any, indices: dict[str, int]) -> str | None:
    while scope:
        for alias, table in _tables(scope).items():
            if column.table in ("", alias) and (name := f"{table}.{column.name}") in indices:
                return name
        scope = scope.parent
    return None


def _is_derived(column: Any, scope: Any) -> bool:
    """Return whether `column` can be a subquery's output, which is resolved in that subquery."""
    inner = set(scope.sources) - set(_tables(scope))
    return column.table in inner if column.table else bool(inner or not scope.sources)
