from tests.project.commands import manage


def test_checks_pass_and_no_migration_is_missing(example_env):
    manage("check", "--database", "default", "--fail-level", "WARNING", env=example_env)
    assert "No changes detected" in manage("makemigrations", "--check", "--dry-run", env=example_env)


def test_the_shops_own_tests_pass(example_env):
    manage("test", "example_project.shop", "--noinput", env=example_env)
