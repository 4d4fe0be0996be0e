from shutgate.cli import main

main()
