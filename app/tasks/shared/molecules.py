"""SMILES as graphs. Stored models depend on the order of the features here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hornwork.core import extras
from hornwork.core.errors import UserError
from hornwork.training.batching import padding

_LONGEST_SMILES = 2000
# Each property is one-hot over the listed values, plus one slot for all others.
_CHOICES = {
    "GetSymbol": ("C", "N", "O", "S", "F", "Cl", "Br", "I", "P", "B", "Si"),
    "GetDegree": (0, 1, 2, 3, 4),
    "GetTotalNumHs": (0, 1, 2, 3),
    "GetFormalCharge": (-1, 0, 1),
    "GetHybridization": ("SP", "SP2", "SP3"),
    "GetIsAromatic": (True,),
    "IsInRing": (True,),
}
ATOM_FEATURES = sum(len(x) + 1 for x in _CHOICES.values())


class BadSmiles(UserError):
    """Text that RDKit cannot read as a molecule."""


class Molecule(NamedTuple):
    atoms: np.ndarray  # (atoms, ATOM_FEATURES), of 0 and 1.
    bonds: np.ndarray  # (2 · bonds, 2): each in both directions.


def parse(smiles: str) -> Molecule:
    chem = extras.require("rdkit.Chem", "chem", "--smiles_column")
    if len(smiles := smiles.strip()) > _LONGEST_SMILES:
        raise BadSmiles(
            f"A SMILES may have at most {_LONGEST_SMILES:,} characters, not {len(smiles):,}."
        )
    # RDKit would read the text after a space or a non-ASCII character as the molecule's name.
    is_one_word = smiles.isascii() and len(smiles.split()) == 1
    with chem.rdBase.BlockLogs():
        molecule = chem.MolFromSmiles(smiles) if is_one_word else None
    if molecule is None:
        raise BadSmiles(f"{smiles!r} is not a valid SMILES.")
    ends = [(x.GetBeginAtomIdx(), x.GetEndAtomIdx()) for x in molecule.GetBonds()]
    bonds = np.array(ends, np.int32).reshape(-1, 2)
    atoms = np.array(list(map(_features, molecule.GetAtoms())), np.uint8)
    return Molecule(atoms, np.concatenate([bonds, bonds[:, ::-1]]))


def problem_of(smiles: str) -> str:
    try:
        parse(smiles)
    except BadSmiles as error:
        return str(error)
    return ""


def _features(atom: Any) -> list[bool]:
    features = []
    for getter, choices in _CHOICES.items():
        value = str(getattr(atom, getter)())
        one_hot = [value == str(x) for x in choices]
        features += [*one_hot, not any(one_hot)]
    return features


def batch(molecules: Sequence[Molecule]) -> dict[str, np.ndarray]:
    atoms, bonds = zip(*molecules, strict=True)
    return {"atoms": padding.pad(atoms).astype("float32"), "bonds": padding.pad(bonds, -1)}
