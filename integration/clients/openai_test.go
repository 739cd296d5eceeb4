package clients

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"
)

const (
	openaiOptions = "preset openai"
	// tokenLimit has the proxy read the request, and the stream as it passes.
	tokenLimit = `limit tokens {
		key {outpace.param.model}
		rate 5000/h
		cost {outpace.body_tokens} {outpace.param.max_completion_tokens}
		settle json usage.total_tokens
	}`
)

func streamChat(t *testing.T, p proxy) *ssestream.Stream[openai.ChatCompletionChunk] {
	c := openai.NewClient(option.WithBaseURL(p.prefixed+"/v1"), option.WithAPIKey("test-key"))
	stream := c.Chat.Completions.NewStreaming(patient(t), openai.ChatCompletionNewParams{
		Model:               "small",
		MaxCompletionTokens: openai.Int(100),
		Messages:            []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Count.")},
		StreamOptions:       openai.ChatCompletionStreamOptionsParam{IncludeUsage: openai.Bool(true)},
	})
	t.Cleanup(func() { stream.Close() })
	return stream
}

// The vendor sends each event only after the SDK has yielded the one before,
// so a proxy that holds any back never finishes.
func TestOpenAIStreamsEventByEvent(t *testing.T) {
	t.Parallel()
	words := []string{"one", "two", "three"}
	yielded := make(chan struct{}, len(words))
	p, v := startPair(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, word := range words {
			fmt.Fprintf(w, "data: {\"choices\":[{\"delta\":{\"content\":%q}}],\"usage\":null}\n\n", word)
			w.(http.Flusher).Flush()
			select {
			case <-yielded:
			case <-r.Context().Done():
				return
			}
		}
		fmt.Fprint(w, "data: {\"choices\":[],\"usage\":{\"total_tokens\":5000}}\n\ndata: [DONE]\n\n")
	}, openaiOptions, tokenLimit)

	var got []string
	stream := streamChat(t, p)
	for stream.Next() {
		for _, choice := range stream.Current().Choices {
			got = append(got, choice.Delta.Content)
			yielded <- struct{}{}
		}
	}
	if err := stream.Err(); err != nil || !slices.Equal(got, words) {
		t.Fatalf("streamed %q, then %v; want %q", got, err, words)
	}
	if calls := len(v.Arrivals().To("/v1/chat/completions")); calls != 1 {
		t.Errorf("the vendor saw %d completions, want 1", calls)
	}
}

func TestOpenAIReportsADeferral(t *testing.T) {
	t.Parallel()
	p, v := startSpent(t, openaiOptions)
	err := streamChat(t, p).Err()
	deferral, ok := errors.AsType[*openai.Error](err)
	if !ok {
		t.Fatalf("got %v, want the SDK's own error", err)
	}
	wantDeferral(t, v, deferral.StatusCode, deferral.Message)
	if retries := deferral.Request.Header.Get("X-Stainless-Retry-Count"); retries != "0" {
		t.Errorf("the SDK retried %s times, though the wait was an hour", retries)
	}
}
