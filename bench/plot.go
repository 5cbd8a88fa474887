package bench

import (
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/go-analyze/charts"
)

// PlotFormat is a kind of image.
type PlotFormat string

// The formats of WritePlot, named as their files end.
const (
	SVG PlotFormat = charts.ChartOutputSVG
	PNG PlotFormat = charts.ChartOutputPNG
)

// The layout, in pixels.
const (
	panelWidth, panelHeight = 540, 320
	margin, lineHeight      = 20, 22
	legendColumns           = 4
)

var (
	plottedOperations  = []string{"acquire", "release", "renewal", "hand-over"}
	plottedPercentiles = []float64{10, 50, 75, 90, 99, 99.9, 100}
	percentileLabels   = []string{"p10", "p50", "p75", "p90", "p99", "p99.9", "max"}
	// Paul Tol's "muted" scheme, and black: distinct to colour-blind readers too.
	lineColors = []string{"#332288", "#cc6677", "#117733", "#88ccee", "#ddcc77", "#882255", "#44aa99", "#999933", "#aa4499", "#000000"}
)

// WritePlot draws latency against percentile on a log scale, with a panel for
// each operation and a line for each point.
func (r *Report) WritePlot(w io.Writer, format PlotFormat) error {
	if format != SVG && format != PNG {
		return fmt.Errorf("a plot is %s or %s, not %q", SVG, PNG, format)
	}
	if len(r.Measurements) == 0 {
		return errors.New("the report has nothing to plot")
	}
	var colors []charts.Color
	for _, color := range lineColors {
		colors = append(colors, charts.ColorFromHex(color))
	}
	theme := charts.GetTheme(charts.ThemeLight).WithSeriesColors(colors)
	top := margin + lineHeight*(3+(len(r.Measurements)-1)/legendColumns)
	width, height := 2*panelWidth, top+2*panelHeight
	image := charts.NewPainter(charts.PainterOptions{OutputFormat: string(format), Width: width, Height: height, Theme: theme})
	image.FilledRect(0, 0, width, height, charts.ColorWhite, charts.ColorWhite, 0)

	text := charts.FontStyle{FontSize: 10, FontColor: charts.ColorBlack}
	image.Text("quorumlock: latency by percentile. "+r.Warning, margin, margin+6, 0, text.WithSize(14))
	image.Text(r.method(), margin, margin+6+lineHeight, 0, text)
	for i, m := range r.Measurements {
		x, y := margin+i%legendColumns*(width-margin)/legendColumns, margin+6+lineHeight*(2+i/legendColumns)
		image.FilledRect(x, y-7, x+18, y-3, theme.GetSeriesColor(i), theme.GetSeriesColor(i), 0)
		image.Text(m.Point.String(), x+24, y, 0, text)
	}
	for i := range plottedOperations {
		x, y := i%2*panelWidth, top+i/2*panelHeight
		if panel, ok := r.panel(i, theme); ok {
			box := charts.NewBox(x, y, x+panelWidth, y+panelHeight)
			if err := image.Child(charts.PainterBoxOption(box)).LineChart(panel); err != nil {
				return err
			}
		}
	}
	encoded, err := image.Bytes()
	if err == nil {
		_, err = w.Write(encoded)
	}
	return err
}

// panel plots the logarithm of nanoseconds, since the library has no log axis.
func (r *Report) panel(operation int, theme charts.ColorPalette) (_ charts.LineChartOption, hasData bool) {
	low, high := math.Inf(1), math.Inf(-1)
	lines := make([][]float64, len(r.Measurements)) // an empty one keeps the colours in step
	for i, m := range r.Measurements {
		operations := m.operations()
		if operation >= len(operations) || operations[operation].latency.Count() == 0 {
			continue
		}
		for _, p := range plottedPercentiles {
			value := math.Log10(float64(max(operations[operation].latency.Percentile(p), 1)))
			lines[i] = append(lines[i], value)
			low, high = min(low, math.Floor(value)), max(high, math.Floor(value)+1)
		}
	}
	panel := charts.NewLineChartOptionWithData(lines)
	panel.Theme = theme
	panel.Title.Text = plottedOperations[operation]
	panel.XAxis = charts.XAxisOption{Labels: percentileLabels, LabelCount: len(percentileLabels)}
	panel.YAxis = []charts.YAxisOption{{
		Min: &low, Max: &high, LabelCount: int(high-low) + 1,
		ValueFormatter: func(value float64) string { return shortDuration(time.Duration(math.Round(math.Pow(10, value)))) },
	}}
	return panel, low < high
}
