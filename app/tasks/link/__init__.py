"""Says which tables and columns the SQL for a question needs. Training needs the nlp extra.
Data: Spider's format: DATA/tables.json, and one file of questions or DATA/{train,dev}.json."""

from hornwork.tasks.link.task import Link as Link
