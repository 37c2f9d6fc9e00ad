package workers

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"
)

var size = flag.Int("size", 0, "how many inputs the tests use")

// TestMain looks for leaked goroutines once every test has passed.
func TestMain(m *testing.M) {
	flag.Set("size", "32")
	flag.Parse()
	before := runtime.NumGoroutine()
	code := m.Run()
	for tries := 0; code == 0 && runtime.NumGoroutine() > before; tries++ {
		if tries == 100 {
			fmt.Println("goroutines were leaked")
			code = 1
		}
		time.Sleep(10 * time.Millisecond)
	}
	os.Exit(code)
}
