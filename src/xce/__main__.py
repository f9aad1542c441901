from xce.cli.main import main

main()
