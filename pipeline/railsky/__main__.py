from railsky.cli.commands import main

main()
