import json

import numpy as np
import pytest
import tensorflow as tf

import hornwork
from hornwork import UserError
from hornwork.tasks import Link
from hornwork.tasks.link import relations, sql
from hornwork.tasks.link.relations import Relation
from hornwork.tasks.link.spider import Schema
from tests.app.examples import MARKUP, served, write
from tests.app.tasks.link.tiny import schema

PETS = Schema(
    "zoo",
    ["Pet", "Owner"],
    ["*", "id", "Name", "owner_id", "id", "Name", "homeCity"],
    ["pet", "owner"],
    ["*", "id", "name", "owner_id", "id", "name", "homeCity"],
    [-1, 0, 0, 0, 1, 1, 1],
    [1, 4],
    [[3, 4]],
)


def test_a_new_schema_is_linked_as_the_saved_model_does(runs, tmp_path):
    run, question = runs("link"), f"{MARKUP} ages?"
    schemas = json.dumps([schema("zoo", "pet", ["id", "age", "kind"])])
    schemas = write(tmp_path / "zoo.json", schemas)
    (record,) = hornwork.predict(run, question, schemas=schemas, database="zoo")
    assert set(record["needed"]) == {"pet", "pet.age"}
    names = ["pet", "other"], ["*", "id", "age", "kind", "ref"]
    model = served(run)
    (row,) = model.serve([question], *names, [-1, 0, 0, 0, 1], [1], [[4, 1]]).numpy()
    assert row[2] == 0
    np.testing.assert_allclose(np.delete(row, 2), list(record["probabilities"].values()), atol=1e-5)
    with pytest.raises(UserError, match="Did you mean zoo"):
        hornwork.predict(run, question, schemas=schemas, database="zooo")


def test_validation_databases_are_unseen(tiny_tasks):
    training, validation, _ = tiny_tasks["link"]._reader.training(seed=0)
    seen, unseen = ({x.schema.database for x in part} for part in (training, validation))
    assert (len(seen), len(unseen), seen & unseen) == (9, 3, set())


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("SELECT count(*) FROM pet", "Pet"),
        ('select NAME from OWNER where homecity = "Rome"', "Owner Owner.Name Owner.homeCity"),
        (
            "SELECT T2.name FROM pet AS T1 JOIN owner T2 ON T1.owner_id = t2.id",
            "Pet Owner Pet.owner_id Owner.id Owner.Name",
        ),
        (
            "SELECT name FROM owner WHERE id IN (SELECT owner_id FROM pet WHERE name = homecity)",
            "Pet Owner Pet.Name Pet.owner_id Owner.id Owner.Name Owner.homeCity",
        ),
        (
            "SELECT T1.id FROM pet T1 UNION SELECT T1.name FROM owner T1 ORDER BY id",
            "Pet Owner Pet.id Owner.Name",
        ),
        ("SELECT max(n) FROM (SELECT count(id) AS n FROM pet)", "Pet Pet.id"),
        ("WITH x AS (SELECT name FROM pet) SELECT x.name FROM x", "Pet Pet.Name"),
        ("SELECT 1 FROM pet JOIN owner USING (name)", "Pet Owner Pet.Name Owner.Name"),
    ],
)
def test_labels(query, names):
    assert [dict(PETS.items())[n] for n in sql.needed_items(query, PETS, "")] == names.split()


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT age FROM pet", "names age"),
        ("SELECT T1.homecity FROM pet T1", "names t1.homecity"),
        ("SELECT * FROM cats", "names cats"),
        ("SELECT (id FROM pet", "cannot parse the SQL"),
        ("DROP TABLE pet", "one SELECT"),
        ("SELECT id FROM pet; SELECT id FROM owner", "one SELECT"),
    ],
)
def test_bad_sql_is_refused(query, message):
    with pytest.raises(UserError, match=f"entry 3: .*{message}"):
        sql.needed_items(query, PETS, "entry 3")


def test_relations():
    encoded = relations.encode(["Owners' home cities, city?", "a"], *map(tf.constant, PETS[3:]))
    kinds, (ids, _) = encoded["kinds"].numpy(), encoded["relations"].numpy()
    assert kinds[1].tolist() == [2, 2, 0, 3, 3, 3, 3, 3, 3, 1, 0, 0, 0]
    pet, owner, _, pet_id, pet_name, pet_owner, owner_id, owner_name, city, *words = range(13)
    assert ids[words[0], words].tolist() == [2, 3, 4, 4]
    assert ids[words[3], words].tolist() == [0, 0, 1, 2]
    assert (ids[words, city] - Relation.WORD_TO_ITEM - 3).tolist() == [0, 2, 2, 1]
    assert (ids[[pet, owner, pet_owner], words[0]] - Relation.ITEM_TO_WORD).tolist() == [0, 2, 4]
    assert relations.is_quoted(ids).nonzero()[0].tolist() == [owner, city]
    for relation, pair in {
        Relation.COLUMN_OF: (pet_name, pet),
        Relation.PRIMARY_KEY_OF: (pet_id, pet),
        Relation.FOREIGN_KEY_TO: (pet_owner, owner_id),
        Relation.TABLE_REFERS_TO: (pet, owner),
    }.items():
        assert (ids[pair], ids[pair[::-1]]) == (relation, relation + 1)
    others = [Relation.SAME_ITEM, Relation.SAME_TABLE, 20, 19]
    assert ids[pet_name, [pet_name, pet_id, owner_name, owner]].tolist() == others


@pytest.mark.parametrize(
    ("change", "question", "message"),
    [
        ({"foreign_keys": [[1, 9]]}, {}, r"tables\.json, entry 1 .*a key is a column"),
        ({"column_names_original": ["a"]}, {}, "entry 1 is not a schema"),
        ({"column_names_original": [[0.0, x] for x in "abc"]}, {}, "must be a whole number"),
        ({}, {"db_id": "Zoo"}, r"q\.json, entry 1: .*Did you mean zoo"),
        ({}, {"query": None}, "'query' must be a non-empty string"),
        ({}, {"question": "a " * 2048}, "limit of 2,048"),
    ],
)
def test_bad_files_are_refused(change, question, message, tmp_path):
    write(tmp_path / "tables.json", json.dumps([schema("zoo", "pet", ["id"]) | change]))
    record = {"db_id": "zoo", "question": "Which?", "query": "SELECT id FROM pet"} | question
    path = write(tmp_path / "q.json", json.dumps([record]))
    with pytest.raises(UserError, match=message):
        Link(data=path, validation_data=path).read_training(0)
