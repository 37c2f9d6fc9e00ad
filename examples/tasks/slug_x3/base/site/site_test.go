package site

import "testing"

func TestARepeatedTitleIsNumbered(t *testing.T) {
	site := Site{}
	if first, second := site.Add("News"), site.Add("News"); first != "news" || second != "news-2" {
		t.Fatal(first, second)
	}
}
