"""Print `docs/options.md`, the command line's own help.

python tools/list_options.py > docs/options.md
"""

import typer

from widekern.cli.app import app

print("# Command-line options\n\nThis is `--help` for each command.")
for name, command in typer.main.get_command(app).commands.items():
    context = command.context_class(command, info_name=f"widekern {name}", terminal_width=110, max_content_width=110)
    print(f"\n## {name}\n\n```text\n{command.get_help(context)}\n```")
