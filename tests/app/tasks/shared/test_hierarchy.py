import numpy as np
import pytest

from hornwork import UserError
from hornwork.data.hierarchy import read_hierarchy
from hornwork.tasks.shared.class_tree import ClassTree
from tests.support import assert_close

TREE = {"names": ["cat", "dog", "oak, red", "pet"], "parents": [3, 3, -1, -1]}


@pytest.mark.parametrize(
    "text",
    [
        'child,parent\ncat,pet\ndog,pet\n"oak, red",\nfish,pet\n',
        "\ufeffTree;;\r\n\r\nNote;Parent;CHILD\r\nx;pet;cat\r\n;;\r\n; pet ;dog\r\n;;oak, red\r\n",
        "cat\tpet\ndog\tpet\noak, red\n",
    ],
)
def test_a_hierarchy_as_people_save_it(text, tmp_path):
    (tmp_path / "tree.csv").write_text(text, encoding="utf-8", newline="")
    assert read_hierarchy(tmp_path / "tree.csv", TREE["names"][:3]) == TREE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pet,cat\npet,dog", "line 2: 'pet' has two parents"),
        ("cat,pet\ndog,pet\npet,cat", "cycle: cat → pet → cat"),
        ("cat,pet\ndogs,pet", "'dog' is not in .*Did you mean dogs"),
        ("cat,pet\ndog,Pet", "both 'Pet' and 'pet'"),
        ("cat,pet.\ndog,ｐｅｔ", "Spell it one way"),
        ("child,parent\ncat,pet,x", "line 2: more cells"),
        ("cat pet", "header child,parent"),
    ],
)
def test_a_bad_hierarchy_is_explained(text, message, tmp_path):
    (tmp_path / "tree.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_hierarchy(tmp_path / "tree.csv", ["cat", "dog"])


def test_probabilities_multiply_down_the_tree():
    tree = ClassTree(TREE["names"][:3], TREE)
    logits = np.log(np.float32([[1, 3, 2, 8]]))
    assert_close(np.exp(tree.log_probabilities(logits)), np.array([[0.2, 0.6, 0.2]]))
