package site

import "testing"

func TestARepeatedTitleIsNumbered(t *testing.T) {
	site := Site{}
	if first, second := site.Add("News"), site.Add("News"); first != "news" || second != "news-2" {
		t.Fatal(first, second)
	}
}

func TestNumberedSlugsStayShortAndDistinct(t *testing.T) {
	site := Site{}
	first, second := site.Add("International news"), site.Add("International sport")
	if first == second || len(second) > Limit {
		t.Fatal(first, second)
	}
}
