from tests.app.examples import Page

TABLE = "kind;size;note;subset\n" + "".join(
    f"{'cat' if n % 3 else 'dog'};{n},5;x{n};{'train' if n < 9 else 'val'}\n" for n in range(12)
)


def test_check_says_what_it_read_and_replaces_nothing(command, save, tmp_path):
    flags = "--task=classify_table", f"--data={save('pets.csv', TABLE)}", "--target_column=kind"
    status, output, said = command("check", *flags)
    assert (status, output) == (0, "check.html\n")
    for line in (
        "cat (6), dog (3)",
        "Numbers: size.",
        "not used: note.",
        "9 examples, validating on 3",
    ):
        assert line in said
    assert "<td>12</td><td>cat</td><td>10.5</td>" in (tmp_path / "check.html").read_text()
    assert not Page(tmp_path / "check.html").links
    assert command("check", *flags)[1] == "check-2.html\n"
    assert "exists" in command("check", *flags, "--output=check.html")[2]
    assert not (tmp_path / "runs").exists()
