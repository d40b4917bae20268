from widekern.cli.app import main

main()
