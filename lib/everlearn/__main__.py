from everlearn.runs.cli import main

raise SystemExit(main())
