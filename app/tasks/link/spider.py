"""Questions and database schemas in Spider's format (Yu et al., 2018)."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hornwork.core.errors import UserError
from hornwork.data.text import text_files
from hornwork.flags.parsing import suggestion

SCHEMAS = "tables.json"


class Schema(NamedTuple):
    """A database schema. Its items are the tables, then the columns. The `*` has table −1."""

    database: str
    tables: list[str]  # As SQL spells them.
    columns: list[str]
    table_names: list[str]  # In plain words.
    column_names: list[str]
    column_tables: list[int]
    primary_keys: list[int]
    foreign_keys: list[list[int]]

    def items(self) -> Iterator[tuple[int, str]]:
        """Yield the index and the name of each item except the `*`."""
        yield from enumerate(self.tables)
        for n, (table, column) in enumerate(zip(self.column_tables, self.columns, strict=True)):
            if table >= 0:
                yield len(self.tables) + n, f"{self.tables[table]}.{column}"


class Question(NamedTuple):
    text: str
    schema: Schema
    needed: tuple[int, ...] = ()  # The indices of the items that the question's SQL names.


def read_schemas(path: Path, encoding: str) -> dict[str, Schema]:
    schemas: dict[str, Schema] = {}
    for where, record in entries(path, encoding):
        try:
            schema = _schema(record)
        except KeyError as error:
            raise UserError(
                f"{where}: the key {error} is missing. Follow Spider's {SCHEMAS}."
            ) from None
        except (TypeError, ValueError) as error:
            raise UserError(f"{where} is not a schema in Spider's format: {error}.") from None
        if schemas.setdefault(schema.database, schema) != schema:
            raise UserError(f"{where}: an earlier schema has the db_id {schema.database!r} too.")
    return schemas


def _schema(record: dict[str, Any]) -> Schema:
    tables, columns = record["table_names_original"], record["column_names_original"]
    keys = [x if isinstance(x, list) else [x] for x in record["primary_keys"]]
    schema = Schema(
        record["db_id"],
        tables,
        [name for _, name in columns],
        record.get("table_names", tables),
        [name for _, name in record.get("column_names", columns)],
        [table for table, _ in columns],
        [column for key in keys for column in key],
        [[source, target] for source, target in record["foreign_keys"]],
    )
    names = [schema.database, *tables, *schema.columns, *schema.table_names, *schema.column_names]
    if not (tables and isinstance(tables, list) and all(isinstance(x, str) for x in names)):
        raise ValueError("it needs a list of tables, and every name must be a string")
    if (len(schema.table_names), len(schema.column_names)) != (len(tables), len(columns)):
        raise ValueError("it has different numbers of plain and original names")
    if not set(schema.column_tables) <= set(range(-1, len(tables))):
        raise ValueError("a column belongs to a table that does not exist")
    if not set(schema.primary_keys).union(*schema.foreign_keys) <= set(range(len(columns))):
        raise ValueError("a key is a column that does not exist")
    if not all(isinstance(x, int) for x in schema.column_tables):
        raise ValueError("a column's table index must be a whole number, with no decimal point")
    return schema


def find_schema(schemas: dict[str, Schema], database: str, where: str) -> Schema:
    if database not in schemas:
        hint = suggestion(database, schemas)
        raise UserError(f"{where}: there is no schema of the database {database!r}.{hint}")
    return schemas[database]


def entries(path: Path, encoding: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Return the objects of a JSON list, each with its location for error messages."""
    try:
        records = json.loads(text_files.read_text(path, encoding))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not JSON ({error.msg}).") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be a list of objects.") from None
    if not (isinstance(records, list) and all(isinstance(x, dict) for x in records)):
        raise UserError(f"{path} must be a JSON list of objects.")
    return ((f"{path}, entry {n}", record) for n, record in enumerate(records, 1))


def text_of(record: dict[str, Any], key: str, where: str) -> str:
    if not (isinstance(value := record.get(key), str) and value.strip()):
        raise UserError(
            f"{where}: {key!r} must be a non-empty string. The keys are {', '.join(record)}."
        )
    return value.strip()
