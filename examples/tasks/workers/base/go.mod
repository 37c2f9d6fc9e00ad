module example.com/workers

go 1.22

require example.com/expect v1.0.0
