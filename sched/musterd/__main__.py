from musterd.cli import main

main()
