"""The texts of the turn workloads. turns_official.mjs makes the same ones."""

PATH = "/project/handlers.py"
OLD = "".join(f"def handler_{n}(request):\n    return respond(request, {n})\n\n" for n in range(105))
READ = OLD[:2000]
PLAN = [("Read the handlers", "completed"), ("Change one", "in_progress"), ("Run the tests", "pending")]
THOUGHTS, WORDS = 10, 20


def edited(n):
    """The 6 kB file with one line changed, differently each time."""
    return OLD.replace(f"(request, {n % 105})", f"(request, {n % 105}, retry={n})")
