from anygfx.cli.main import main

main()
