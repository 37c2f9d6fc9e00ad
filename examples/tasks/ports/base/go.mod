module example.com/ports/v2

go 1.22
