from support.upstream import git

from inferforge.workspace import root


def test_the_journals_head_is_gits_however_git_keeps_it(tmp_path):
    journal = root.create(tmp_path).store.journal
    alias = ["symbolic-ref", "refs/heads/alias", "refs/heads/a/b"], ["symbolic-ref", "HEAD", "refs/heads/alias"]
    for number, step in enumerate(
        (["status"], ["pack-refs", "--all"], ["switch", "-c", "a/b"], *alias, ["switch", "--detach"])
    ):
        git(journal.folder, *step)
        assert journal.head() == git(journal.folder, "rev-parse", "HEAD")
        (journal.folder / str(number)).touch()
        journal.checkpoint("More")
        assert journal.head() == git(journal.folder, "rev-parse", "HEAD")
