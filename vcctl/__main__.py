from vcctl.cli.main import main

main()
